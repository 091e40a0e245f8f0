// The texts of files and of a run's workspace, as [English, Chinese].

export default {
  "file.notImage": ["This file cannot be shown as an image.", "此文件无法显示为图片。"],
};
