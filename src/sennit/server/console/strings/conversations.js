// The texts of conversations, as [English, Chinese].

export default {
  "page.conversations": ["Conversations", "会话"],
  "chat.all": ["‹ All", "‹ 全部"],
  "chat.none": ["No conversations yet.", "还没有会话。"],
  "chat.new": ["New conversation", "新会话"],
  "chat.with": ["Talk to", "对话对象"],
  "chat.welcome": ["Talk to {name}", "与 {name} 对话"],
  "chat.welcomeHint": ["Write a message below to begin.", "在下方输入消息即可开始。"],
  "chat.open": ["Talk to it", "与它对话"],
  "chat.gone": ["There is no such conversation", "没有这个会话"],
  "chat.goneHint": ["It has been deleted, or is someone else’s.", "它已被删除，或属于其他人。"],
  "chat.readOnly": [
    "Nothing can be sent from here, since this server has no runnable that takes the message.",
    "此服务器上没有可接收消息的对象，无法在此发送。",
  ],
  "chat.notYours": [
    "This conversation belongs to {owner}. They do not see what you send here, or the replies to it.",
    "这是 {owner} 的会话。你在此发送的消息及其回复，对方都看不到。",
  ],
  "chat.rename": ["Rename", "重命名"],
  "chat.title": ["Title", "标题"],
  "chat.delete": ["Delete", "删除"],
  "chat.deleted": ["Deleted", "已删除"],
  "chat.deleteTitle": ["Delete this conversation?", "删除此会话？"],
  "chat.deleteHint": [
    "It leaves your list for good, and its open questions are withdrawn. Operators can still read it.",
    "它将从你的列表中永久移除，未回答的问题会被撤回。运营人员仍可查看。",
  ],
  "chat.deleteHintOperator": [
    "It leaves its user’s list for good, and their open questions are withdrawn. Operators can read it until it is erased.",
    "它将从用户的列表中永久移除，用户未回答的问题会被撤回。在数据被清除前，运营人员仍可查看。",
  ],

  // Writing
  "chat.message": ["Message", "消息"],
  "chat.write": ["Write a message", "输入消息"],
  "chat.writeWithKeys": [
    "Write a message. Shift + Enter makes a new line.",
    "输入消息，Shift + Enter 换行。",
  ],
  "chat.fields": ["Details", "其他信息"],
  "chat.send": ["Send", "发送"],
  "chat.stop": ["Stop", "停止"],
  "chat.attach": ["Attach a file", "添加附件"],
  "chat.removeFile": ["Remove {name}", "移除 {name}"],
  "chat.download": ["Download {name}", "下载 {name}"],
  "chat.uploading": ["Uploading {name}…", "正在上传 {name}…"],
  "chat.stillUploading": [
    "A file is still being uploaded. Send the message once that is done.",
    "附件仍在上传，请稍后再发送。",
  ],
  "chat.unsent": ["Not sent yet", "尚未发送"],
  "chat.sending": ["Sending…", "正在发送…"],
  "chat.retrying": ["Not confirmed yet. Trying again…", "尚未确认送达，正在重试…"],
  "chat.refused": ["Not sent. {why}", "未发送。{why}"],
  "chat.sendAgain": ["Send again", "重新发送"],
  "chat.takeBack": ["Change it", "修改"],
  "chat.edit": ["Edit", "编辑"],
  "chat.editHint": [
    "The edited message replaces this one and all that follows. What has been done, such as a refund, stays done.",
    "修改后的消息将取代原消息及其后的全部内容。已完成的操作（如退款）不会撤销。",
  ],
  "chat.sendEdit": ["Send the edit", "发送修改"],
  "chat.cancelEdit": ["Cancel", "取消"],
  "chat.regenerate": ["Regenerate", "重新生成"],

  // How a run stands
  "chat.openRun": ["Open the run", "查看运行"],
  "chat.queued": ["Waiting for its turn…", "正在排队…"],
  "chat.working": ["Working…", "正在处理…"],
  "chat.waitsForStaff": [
    "Waiting for a member of staff. The reply will appear here.",
    "正在等待工作人员处理，回复将显示在这里。",
  ],
  "chat.waitsUntil": [
    "Waiting, until {at} at the latest. The reply will appear here.",
    "正在等待，最迟到 {at}。回复将显示在这里。",
  ],
  "chat.waits": [
    "Waiting for something to happen. The reply will appear here.",
    "正在等待后续进展，回复将显示在这里。",
  ],
  "chat.done": ["Finished, with no reply.", "已结束，没有回复。"],
  "chat.cancelled": ["Stopped.", "已停止。"],
  "chat.failed": ["Something went wrong, and there is no reply.", "出现错误，未能回复。"],
  "chat.tool.running": ["Using", "正在使用"],
  "chat.tool.waiting": ["Waiting to use", "等待使用"],
  "chat.tool.done": ["Used", "已使用"],
  "chat.tool.rejected": ["Not approved to use", "未获准使用"],
  "chat.tool.cancelled": ["Stopped using", "已停止使用"],
};
