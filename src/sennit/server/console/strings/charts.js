// The texts of the charts, as [English, Chinese].

export default {
  "charts.hint": [
    "Runs by the time at which they started, without forks and replays.",
    "按开始时间统计，不含分叉和重放。",
  ],
  "charts.volume": ["Runs", "运行数"],
  "charts.failures": ["Failures", "失败数"],
  "charts.latency": ["Latency, with waits", "延迟（含等待）"],
  "charts.latest": ["{time} latest p50", "最近 p50 {time}"],
  "charts.none": ["No runs in this period", "这段时间内没有运行"],
  "charts.noneHint": ["Choose a longer period, or start a run.", "请选择更长的时间段，或发起一个运行。"],
  "charts.noRows": ["None in this period", "这段时间内没有数据"],
  "charts.count": ["Count", "次数"],
  "charts.rate": ["Failure rate", "失败率"],
  "charts.tableHint": ["These times leave out waits.", "以下耗时不含等待。"],
  "hours.1": ["Hour", "1 小时"],
  "hours.24": ["Day", "1 天"],
  "hours.168": ["Week", "7 天"],
  "hours.720": ["30 days", "30 天"],
  "by.runnable": ["Runnable", "可运行对象"],
  "by.node": ["Node", "节点"],
  "by.agent": ["Agent", "智能体"],
  "by.model": ["Model", "模型"],
  "by.variant": ["Variant", "变体"],
};
