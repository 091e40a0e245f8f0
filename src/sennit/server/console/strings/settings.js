// The texts of settings and breakers, as [English, Chinese].

export default {
  "settings.hint": [
    "A change applies to every run that has not read the setting yet. Variants share threads by weight.",
    "修改对尚未读取该设置的运行生效。多个变体按权重分配会话。",
  ],
  "settings.value": ["Value", "值"],
  "settings.label": ["Label", "名称"],
  "settings.weight": ["Weight", "权重"],
  "settings.remove": ["Remove", "移除"],
  "settings.save": ["Save", "保存"],
  "settings.saved": ["Saved", "已保存"],
  "settings.unsaved": ["Not saved", "未保存"],
  "settings.discard": ["Discard my changes", "放弃我的修改"],
  "settings.overtaken": [
    "This setting has been changed since you began to edit it. Saving replaces that change.",
    "在你开始编辑之后，此设置已被修改。保存将覆盖那次修改。",
  ],
  "settings.add": ["Add a variant", "添加变体"],
  "settings.reset": ["Use the default", "恢复默认值"],
  "settings.default": ["Default", "默认值"],
  "settings.defaultIs": ["Default: {value}", "默认值：{value}"],
  "settings.share": ["Weight {weight}", "权重 {weight}"],
  "settings.history": ["Changes ({count})", "修改记录（{count}）"],
  "settings.hidden": [
    "It has private parts, which your roles do not open.",
    "此设置含有私密内容，你的角色无权查看。",
  ],
  "settings.none": ["No settings", "没有设置项"],
  "settings.noneHint": [
    "Declare a Setting in your code, and you can change it here without a deploy.",
    "在代码中声明 Setting 后，即可在此修改，无需重新部署。",
  ],
  breakers: ["Breakers", "熔断器"],
  "breakers.hint": [
    "While one is open, its calls take their fallback or wait.",
    "熔断期间，相关调用会改用备用方案或等待。",
  ],
  "breakers.name": ["Name", "名称"],
  "breakers.open": ["Open", "已熔断"],
  "breakers.closed": ["Closed", "正常"],
  "breakers.probe": ["Next probe", "下次探测"],
  "breakers.close": ["Close now", "立即恢复"],
  "breakers.none": ["No breakers", "没有熔断器"],
  "breakers.noneHint": [
    "A Breaker is listed here once a call through it has failed.",
    "经过熔断器的调用失败后，它会显示在这里。",
  ],
};
