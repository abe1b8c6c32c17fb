package vfs

func accessRemedy(folder, _ string, _ bool) string { return "give this user access to " + folder }
