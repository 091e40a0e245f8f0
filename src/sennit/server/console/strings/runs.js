// The texts of the list of runs, as [English, Chinese].

export default {
  "runs.hint": ["Newest first. Status and cost are live.", "最新的在前，状态与费用实时更新。"],
  "runs.all": ["All", "全部"],
  "runs.anyRunnable": ["Any runnable", "全部对象"],
  "runs.search": ["Search id, thread, input", "搜索 ID、会话或输入"],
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
  "runs.noMatchHint": [
    "A run must fit every filter and hold every word. Private values are never searched.",
    "运行须符合所有筛选条件，并包含每个关键词。私密内容不参与搜索。",
  ],
  "runs.badFilter": ["These filters cannot be used", "无法使用这些筛选条件"],
  "runs.parent": ["Children of", "父运行"],
  "runs.filter": ["{name}: {value}", "{name}：{value}"],
  "runs.remove": ["Remove the filter {filter}", "移除筛选条件 {filter}"],
  "runs.childOf": ["Child of {id}", "父运行：{id}"],
  "runs.copyOf": ["Copy of {id}", "复制自：{id}"],
};
