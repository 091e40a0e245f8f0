// The texts of starting a run, as [English, Chinese].

export default {
  "start.title": ["Start a run", "发起运行"],
  "start.hint": ["Fill in its input, or talk to it on a thread.", "填写输入，或在会话中与它对话。"],
  "start.submit": ["Start", "发起"],
  "start.threadHint": [
    "optional; runs on one thread share a conversation",
    "选填；同一会话中的运行共享上下文",
  ],
  "start.unsure": [
    "{why} The run may have started all the same. It is safe to press Start again, which will not start a second one.",
    "{why} 运行可能已经发起。可以放心再次点击“发起”，不会重复运行。",
  ],
  "start.arrived": ["This input has arrived, and started a run.", "此输入已送达，并已发起运行。"],
  "start.arrivedOther": [
    "What you sent earlier has arrived, and started a run with the input below. Your changes since then are not part of it.",
    "你之前发送的内容已送达，并以下方的输入发起了运行。此后的修改不在其中。",
  ],
  "start.open": ["Open that run", "查看该运行"],
  "start.again": ["Start another run", "再发起一次运行"],
  "start.edited": ["Start another run with my changes", "用修改后的输入另行发起"],
  "start.none": ["Nothing can be started here", "这里没有可发起的对象"],
  "start.noneHint": [
    "This server has no code loaded. Use “sennit serve FILE:NAME” to start runs.",
    "此服务器未加载代码。请用“sennit serve FILE:NAME”启动。",
  ],
};
