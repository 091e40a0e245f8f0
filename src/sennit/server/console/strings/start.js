// The texts of starting a run, as [English, Chinese].

export default {
  "start.title": ["Start a run", "发起运行"],
  "start.hint": ["Fill in its input, or talk to it on a thread.", "填写输入，或在会话中与它对话。"],
  "start.form": ["Form", "表单"],
  "start.chat": ["Chat", "对话"],
  "start.submit": ["Start", "发起"],
  "start.threadHint": [
    "optional; runs on one thread share a conversation",
    "选填；同一会话中的运行共享上下文",
  ],
  "start.none": ["Nothing can be started here", "这里没有可发起的对象"],
  "start.noneHint": [
    "This server has no code loaded. Use “sennit serve FILE:NAME” to start runs.",
    "此服务器未加载代码。请用“sennit serve FILE:NAME”启动。",
  ],
};
