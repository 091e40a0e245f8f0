import unittest

from prices import total


class Total(unittest.TestCase):
    def test_a_small_order_pays_for_shipping(self):
        self.assertEqual(total([1200, 800]), 2490)

    def test_shipping_is_free_from_fifty(self):
        self.assertEqual(total([3000, 2000]), 5000)
