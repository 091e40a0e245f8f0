"""Triages by keywords, in English and Chinese, and knows the words that answer a confirmation."""

import re
import unicodedata

from sennit.models import Message

# The first that matches wins: "cancel it and refund me" is a cancellation, and "late, so refund it" a refund.
_RULES = {
    "human": r"\b(human|agent|real person|a person|representative|operator|manager|supervisor|executive"
    r"|helpline|customer (care|service|support)|call (me|back|you)|callback|(phone|contact) number"
    r"|(speak|talk|chat) (to|with)|complaint)\b|^\W*person\W*$"
    r"|人工|真人|投诉|经理|主管|(找|转|联系)客服|客服电话|回电",
    "cancel": r"\bcanc([ea]l|le)|\b(stop|call off|withdraw) (my|the|this) order|\bby (mistake|accident)"
    r"|取消|撤销|撤单|退订|别发货?了|不要了|不想要了|[拍买]错了",
    "exchange": r"\b(exchang|replac|swap)"
    r"|\b(wrong|different|another|bigger|larger|smaller) (size|colou?r|item|product)"
    r"|\btoo (small|big|large|tight|loose)\b"
    r"|换货|[更调退]换|换[一个成件双大小码色新]|[想能要]换|补发|重发|发错|尺码不",
    "refund": r"\b(refund|reimburs|money back|repay|return|charged twice)"
    r"|\b(send|sent|give|take|cash|pay) (\w+ ){0,2}back"
    r"|退款|退钱|退货|退费|退回|退[给还]|退[了掉]|[想要能]退|还钱",
    "delivery": r"\b(track|courier|parcel|package|shipment|shipped|dispatch|arriv[ei]|delay|late\b)"
    r"|\bdeliver(y|ed)\b"
    r"|\b(not|n't|never) (yet )?(been )?(receiv|reciev|got|come|came)|\border status|\bstatus of"
    r"|\b(where|when)\b.{0,40}\border|\bwhere is \W?\w*\d"
    r"|物流|快递|发货|包裹|到哪|没收到|未收到|没到|到货|送到|送达|配送|派送|什么时候到|几天.?到|订单状态",
    "other": r"\b(hi|hello|hey|thanks?|thank you|bye|good (morning|afternoon|evening)|ok|okay|price|cost"
    r"|how much|discount|coupon|offers?|in stock|sell|buy|recommend|gift cards?|password|account"
    r"|opening hours)\b"
    r"|你好|您好|在吗|谢谢|再见|多少钱|价格|优惠|折扣|有货|推荐|卖|礼品卡|发票|密码|会员|营业",
}
_DAMAGE = r"\b(broken|damaged|faulty|defective|cracked|leak\w*|expired)\b|坏|破|碎|质量问题|瑕疵|过期"
_NEGATED = re.compile(
    r"\b(don'?t|do not|not|no|never)( (want|need|asking|looking))?( (to|for))?( an?)? "
    r"(refund|cancel|exchang|replac)\w*\b(?<!ed)"
    r"|(不要|不用|不想|不需要|无需|别|不)(退款|退货|退钱|取消|换货)"
)
_YES = r"y|yes|yeah|yep|(i )?confirm|go ahead|是的?|好的?|对的?|确认|確認|确定|同意|可以"
_NO = r"n|no|nope|不|否|不是|不要|不用|不用了|不要了|不了|不确认|不同意|算了"


def keywords(messages: list[Message]) -> dict[str, object]:
    text = _NEGATED.sub(" ", _plain(messages[-1].content))
    found = [intent for intent, pattern in _RULES.items() if re.search(pattern, text)]
    if re.search(_DAMAGE, text) and not {"human", "cancel", "exchange", "refund"} & set(found):
        return {"intent": "refund", "sure": False}  # They have not said what they want done about it.
    torn = "exchange" in found and ("refund" in found or "cancel" in found)
    return {"intent": found[0] if found else "other", "sure": bool(found) and not torn}


def yes_or_no(text: str) -> bool | None:
    """Read a plain yes or no, and return None for anything else, such as "yes, but only the mug"."""
    for answer, words in ((True, _YES), (False, _NO)):
        if re.fullmatch(rf"({words})[, ]*(please|thanks|thank you|谢谢)?[.!。 ]*", _plain(text)):
            return answer
    return None


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).lower().replace("’", "'").split())
