// The texts of signing in, of outages and of reloading, as [English, Chinese].

export default {
  signIn: ["Sign in", "登录"],
  signOut: ["Sign out", "退出"],
  "signOut.title": ["Sign out and discard what is not sent?", "退出并丢弃未发送的内容？"],
  "signOut.discards": [
    "Signing out removes these from this browser, so that the next person cannot read or send them.",
    "退出后，以下内容将从此浏览器中清除，以免被下一位使用者看到或发送。",
  ],
  "signOut.allSent": ["Everything has been sent now. Nothing will be lost.", "所有内容现已发送，不会丢失。"],
  "signOut.unconfirmed": ["A message that may not have arrived", "可能尚未送达的消息"],
  "signOut.refused": ["A message that the server refused", "被服务器拒绝的消息"],
  "signOut.draft": ["A draft", "草稿"],
  "signOut.draftOn": ["A draft in {page}", "“{page}”中的草稿"],
  "signIn.title": ["Sign in to the console", "登录控制台"],
  "signIn.key": ["API key or token", "API 密钥或令牌"],
  "signIn.hint": [
    "Open the link that the server printed, or make a key on its machine:",
    "请打开服务器输出的链接，或在服务器上创建密钥：",
  ],
  "signIn.unknown": ["This key is not known, or has been revoked.", "此密钥不存在，或已被吊销。"],
  "signIn.expired": ["This token has expired. Get a new one.", "此令牌已过期，请获取新的令牌。"],
  "signedOut.revoked": [
    "You were signed out because your key was revoked, or this server does not know it. Sign in again to go on where you were.",
    "你的密钥已被吊销，或此服务器无法识别，因此已退出登录。重新登录后可从原处继续。",
  ],
  "signedOut.expired": [
    "You were signed out because your token expired. Sign in again to go on where you were.",
    "你的令牌已过期，因此已退出登录。重新登录后可从原处继续。",
  ],
  "signedOut.ended": [
    "Your sign-in by link has ended, or was for another store. Open the link that the server printed to go on where you were.",
    "通过链接的登录已失效，或属于另一个存储。打开服务器输出的链接后可从原处继续。",
  ],
  "signedOut.refused": [
    "You were signed out because the server no longer accepts your token. Sign in again to go on where you were.",
    "服务器不再接受你的令牌，因此已退出登录。重新登录后可从原处继续。",
  ],
  "signedOut.linkUsed": [
    "This link has been used, or is too old. Restart the server for another.",
    "此链接已被使用，或已过期。请重启服务器以获取新链接。",
  ],
  "signedOut.here": [
    "You have signed out, and your drafts are cleared from this browser.",
    "你已退出登录，此浏览器中的草稿已清除。",
  ],
  "signedOut.elsewhere": ["You signed out in another tab.", "你已在另一个标签页中退出登录。"],
  "signedOut.notTold": [
    "You have signed out of this browser, but the server could not be told. There the sign-in ends within seven days.",
    "你已在此浏览器中退出登录，但未能通知服务器。服务器上的登录将在七天内失效。",
  ],
  "error.gateway": ["The server is not available (HTTP {status}).", "服务器暂不可用（HTTP {status}）。"],
  "error.slow": ["The server has not answered.", "服务器尚未响应。"],
  "error.recovers": ["It will load by itself when the server is back.", "服务器恢复后将自动加载。"],
  "reload.failed": ["The server cannot load its code", "服务器无法加载代码"],
  "reload.place": ["{file}, line {line}", "{file}，第 {line} 行"],
  "reload.mend": [
    "Runs wait until you mend the file and save it. This page then goes on by itself.",
    "修复并保存文件之前，运行将暂停。保存后此页面会自动恢复。",
  ],
  "reload.wait": [
    "Runs wait until that is mended. This page then goes on by itself.",
    "修复之前，运行将暂停。修复后此页面会自动恢复。",
  ],
};
