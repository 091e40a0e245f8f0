"""What an order costs, in cents. This has a fault on purpose, for mend.py to find."""

SHIPPING = 490
FREE_SHIPPING_FROM = 5000


def total(prices):
    goods = sum(prices)
    return goods if goods > FREE_SHIPPING_FROM else goods + SHIPPING
