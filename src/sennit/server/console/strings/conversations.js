// The texts of conversations, as [English, Chinese].

export default {
  "chat.none": ["No messages on this thread yet.", "此会话还没有消息。"],
  "chat.new": ["New thread", "新会话"],
  "chat.message": ["Message", "消息"],
  "chat.keys": ["Enter sends. Shift and Enter make a new line.", "Enter 发送，Shift + Enter 换行。"],
  "chat.send": ["Send", "发送"],
};
