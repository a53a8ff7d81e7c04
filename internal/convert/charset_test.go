package convert

import "testing"

func TestCharsetsByAnyName(t *testing.T) {
	for _, test := range []struct{ charset, body, want string }{
		{"UTF-16", "\xfe\xff\x00c\x00\xe9", "cé"}, {"UTF-16", "\xff\xfec\x00\xe9\x00", "cé"},
		{"utf-16", "c\x00\xe9\x00", "cé"}, {"UTF_16", "\x00c\x00\xe9", "cé"},
		{"UnicodeLittleUnmarked", "\x00\x4e", "一"}, {"UnicodeBigUnmarked", "\x4e\x00", "一"}, {"UTF-32", "\x00\x00\x00\xe9", "é"},
		{"UTF8", "é", "é"}, {"ISO8859_1", "\xe9\x80", "é\u0080"}, {"ISO8859_15", "\xa4", "€"}, {"Cp1252", "\x80", "€"}, {"Cp850", "\x82", "é"},
		{"ASCII", "c", "c"}, {"SJIS", "\x82\xa0", "あ"}, {"MS932", "\x82\xa0", "あ"}, {"EUC_JP", "\xa4\xa2", "あ"}, {"GB2312", "\xb6\xa9", "订"}, {"KOI8_R", "\xc1", "а"},
	} {
		for _, media := range []string{"text/plain", "application/json"} {
			contentType := media + ";charset=" + test.charset
			c, _ := NewRegistry().For(contentType)
			var got string
			err := c.Unmarshal([]byte(test.body), &got)
			plain, plainErr := UTF8(contentType, []byte(test.body))
			if got != test.want || string(plain) != test.want || err != nil || plainErr != nil {
				t.Errorf("%s: got %q, %v and %q, %v; want %q", contentType, got, err, plain, plainErr, test.want)
			}
		}
	}
	if _, err := UTF8("application/json;charset=klingon", nil); err == nil {
		t.Error("an unknown charset was taken")
	}
}
