package config

import (
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/simplifiedchinese"
	"golang.org/x/text/encoding/unicode"
)

func TestFilesAsPeopleSaveThemLoadAlike(t *testing.T) {
	// In GBK, 誠 ends in the byte of a backslash.
	const clean = "brokerName=b\n# 同步刷盘 誠\nflushDiskType=SYNC_FLUSH\nmessageDelayLevel=1s 2m\n"
	encode := func(e encoding.Encoding) string {
		text, err := e.NewEncoder().String(clean)
		require.NoError(t, err)
		return text
	}
	continued := strings.Replace(clean, "1s ", "1s \\\n   ", 1)
	want := loadClean(t, Sources{Set: []string{"brokerName=b", "flushDiskType=SYNC_FLUSH", "messageDelayLevel=1s 2m"}})
	for name, text := range map[string]string{
		"clean":             clean,
		"UTF-8 BOM":         encode(unicode.UTF8BOM),
		"UTF-16LE":          encode(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)),
		"UTF-16BE":          encode(unicode.UTF16(unicode.BigEndian, unicode.UseBOM)),
		"GBK":               encode(simplifiedchinese.GBK),
		"CRLF":              strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":                strings.ReplaceAll(clean, "\n", "\r"),
		"spaces":            strings.NewReplacer("=", " \t= ", "\n", " \n\n  ").Replace(clean),
		"pasted spaces":     strings.NewReplacer("=", "\u00a0=\u00a0", "\n", "\u200b\n\u3000").Replace(clean),
		"colons":            strings.ReplaceAll(clean, "=", ": "),
		"no last newline":   strings.TrimSpace(clean),
		"XML comment":       "<!--\n  Terms of use.\n  aclEnable=true\n-->\n" + clean,
		"continued":         continued,
		"continued in CRLF": strings.ReplaceAll(continued, "\n", "\r\n"),
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, want, loadClean(t, Sources{File: writeConf(t, text)}))
		})
	}
}

func TestAmbiguousTextIsRefusedWithItsCause(t *testing.T) {
	for text, want := range map[string]string{
		"flushDiskType=SYNC_FLUSH # safe":                 "move the comment",
		"flushDiskType=SYNC_FLUSH#safe":                   "move the comment",
		"storePathRootDir=/data # big disk":               "move the comment",
		"storePathRootDir=/data ; big disk":               "move the comment",
		`brokerId="0"`:                                    "quotes are read as part of the value",
		`storePathRootDir='/data'`:                        "quotes are read as part of the value",
		"storePathRootDir=/\xca\xfd\xbe\xdd":              "save the file as UTF-8",
		`storePathRootDir=D:\rocketmq\store`:              "write a Windows path with /",
		`storePathRootDir=C:\users\mq`:                    "write a Windows path with /",
		"rocketmqHome=D:\\mq\\\nflushDiskType=SYNC_FLUSH": "line 1: the backslash at the end",
		"flushDiskType＝SYNC_FLUSH":                        "full-width",
		"<!-- open\nbrokerName=b":                         "never closed",
		"<!--\n-->\n=b":                                   "line 3: expected key=value",
		"a\x00=\x00b\x00":                                 "NUL bytes",
		strings.Repeat("#", maxFileBytes+1):               "larger than",
	} {
		_, _, err := Load(Sources{File: writeConf(t, text)})
		assert.ErrorContains(t, err, want, "%.60q", text)
	}
	_, _, err := Load(Sources{File: filepath.Join(t.TempDir(), "absent.conf")})
	assert.ErrorContains(t, err, "absent.conf")
}

func TestWindowsPathsWorkOnlyOnWindowsOrWhenOverridden(t *testing.T) {
	file := writeConf(t, `storePathRootDir=D\:\\mq`+"\n"+`storePathCommitLog=D:\\mq\\commitlog`)
	settings, _, err := Load(Sources{File: file})
	if runtime.GOOS == "windows" {
		assert.Equal(t, `D:\mq`, settings.DataDir)
	} else {
		assert.ErrorContains(t, err, "this is a Windows path")
	}
	data := t.TempDir()
	assert.Equal(t, data, loadClean(t, Sources{File: file, DataDir: data}).DataDir)
}
