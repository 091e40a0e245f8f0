// The texts of the list of runs, as [English, Chinese].

export default {
  "runs.hint": ["Newest first. Status and cost are live.", "最新的在前，状态与费用实时更新。"],
  "runs.all": ["All", "全部"],
  "runs.anyRunnable": ["Every runnable", "全部可运行对象"],
  "runs.search": ["Search by id, thread or input", "按 ID、会话或输入搜索"],
  "runs.status": ["Status", "状态"],
  "runs.run": ["Run", "运行"],
  "runs.newer": ["Newer", "上一页"],
  "runs.older": ["Older", "下一页"],
  "runs.clear": ["Clear the filters", "清除筛选"],
  "runs.none": ["No runs yet", "还没有运行"],
  "runs.noneHint": [
    "A run appears here as soon as it is started, from this console, the API or your code.",
    "从控制台、API 或代码发起的运行会立即显示在这里。",
  ],
  "runs.noMatch": ["No run matches", "没有匹配的运行"],
  "runs.noMatchHint": ["Inputs that hold a private field are not searched.", "含私密字段的输入不参与搜索。"],
};
