"""Translates into Chinese what the desk shows to staff. Runs keep the English, and a question has both."""

import re

FORM = {
    "Answers a customer's message about an order.": "答复客户关于订单的留言。",
    "Customer ID": "客户编号",
    "Message": "客户留言",
    "Order ID": "订单号",
}
"""These are the texts of the form that starts a ticket."""
_WORDS = {
    "What shall we tell this customer?": "应如何答复这位客户？",
    "Claim": "申请",
    "Action": "处理方式",
    "Order": "订单",
    "Order number": "订单号",
    "Customer": "客户",
    "Amount": "金额",
    "Warning": "风险提示",
    "Advisers' note": "顾问意见",
    "Message": "客户留言",
    "Why it was handed over": "转人工的原因",
    "Placed": "下单时间",
    "Total": "订单总额",
    "Flaw": "数据问题",
    "Receipt": "处理记录",
    "Named by the customer": "客户指明了此订单",
    "refund": "退款",
    "cancel": "取消订单",
    "exchange": "换货",
    "delivery": "查询物流",
    "human": "转人工",
    "other": "其他",
    "staff": "工作人员",
    "rules": "规则",
}
# Each {} is a figure or a name, which has no spaces, and each {text} is any words.
_SENTENCES = {
    "Refund {} for order {}?": "是否退款 {}（订单 {}）？",
    "Cancel order {} and pay back {}?": "是否取消订单 {} 并退回 {}？",
    "Staff approve every payout above {}.": "金额超过 {} 的退款需由工作人员审批。",
    "Credit note {text} may have repaid part of this order.": "退款凭证 {} 可能已退还此订单的部分款项。",
    "Triage is unsure. Its best guess is {}.": "无法确定客户的意图，最可能是“{}”。",
    "The customer asked for a person.": "客户要求转人工。",
    "The message does not point to one order of this customer's.": "无法从留言中确定是该客户的哪一个订单。",
    "An exchange is booked for this order, so it cannot be paid out too.": "此订单已登记换货，不能再退款。",
    "The invoice has a bad row: {text}.": "发票中有一行数据有误：{}。",
    "invoice {} has two customers. Correct one of them.": "发票 {} 对应两位客户，请更正其中之一。",
    "The lookup failed:": "查询订单失败：",
    "The shop has no order {} of this customer's for that amount.": "该客户没有与此金额相符的订单 {}。",
    "The key {} has settled another order.": "幂等键 {} 已用于另一个订单。",
    "Other orders: {}, worth {}. Earlier payouts: {}.": "其他订单 {} 笔，合计 {}。此前退款 {} 次。",
    "Advice by {}:": "建议（来自{}）：",
    "Check that the goods are back.": "请核实商品已退回。",
    "Check that it has not shipped.": "请核实订单尚未发货。",
    "Check the credit note, and that the goods are back.": "请核对退款凭证，并核实商品已退回。",
    "Check the credit note, and that it has not shipped.": "请核对退款凭证，并核实订单尚未发货。",
    "Against:": "不利因素：",
    "For:": "有利因素：",
    "Nothing but the amount.": "仅金额较大。",
    "Part may have been repaid already.": "部分款项可能已经退还。",
    "They have been paid back before.": "该客户此前获得过退款。",
    "It is their only order.": "这是该客户唯一的订单。",
    "It exceeds all their other orders.": "金额超过其他订单的总和。",
    "They are a returning customer.": "该客户是回头客。",
    "The desk has not paid them before.": "此前未向该客户退过款。",
}


def translations(*texts: str) -> dict[str, dict[str, str]]:
    """Return the `translations` of a question that shows these texts, and the desk's labels."""
    return {"zh": _WORDS | {text: _in_chinese(text) for text in texts if text}}


def _in_chinese(text: str) -> str:
    """Translate the desk's own sentences in a text. What a model or an error has added stays as it is."""
    for english, chinese in _SENTENCES.items():
        pattern = re.escape(english).replace(r"\{\}", r"(\S+)").replace(r"\{text\}", "(.+)")
        # From the end, so that a replacement does not move the matches that are still to come.
        for found in reversed(list(re.finditer(rf"{pattern}(?: |$)", text))):
            parts = (_WORDS.get(part, part) for part in found.groups())
            text = text[: found.start()] + chinese.format(*parts) + text[found.end() :]
    return text
