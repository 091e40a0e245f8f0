// The texts of signing in, as [English, Chinese].

export default {
  signIn: ["Sign in", "登录"],
  signOut: ["Sign out", "退出"],
  "signIn.title": ["Sign in to the console", "登录控制台"],
  "signIn.key": ["API key or token", "API 密钥或令牌"],
  "signIn.hint": [
    "Open the link that the server printed, or make a key on its machine:",
    "请打开服务器输出的链接，或在服务器上创建密钥：",
  ],
};
