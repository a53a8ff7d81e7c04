package convert

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/ianaindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// UTF8 returns a body of text in UTF-8, by its content type's charset.
func UTF8(contentType string, body []byte) ([]byte, error) {
	if !strings.Contains(contentType, ";") || strings.HasSuffix(contentType, "charset=UTF-8") {
		return body, nil
	}
	_, params := split(contentType)
	if t, ok := inCharset(charsetOf(params), nil).(*transcoder); ok {
		return t.decode(body)
	}
	return body, nil
}

// transcoder adapts a converter that speaks UTF-8 to another charset.
type transcoder struct {
	inner   Converter
	name    string
	charset encoding.Encoding
	err     error // why the charset is unusable
}

func inCharset(name string, inner Converter) Converter {
	if name == "" || strings.EqualFold(name, "utf-8") {
		return inner
	}
	charset, err := lookupCharset(name)
	if charset == unicode.UTF8 {
		return inner
	}
	return &transcoder{inner, name, charset, err}
}

var (
	utf16 = unicode.UTF16(unicode.BigEndian, unicode.UseBOM)

	// unicodeCharsets and javaAliases are keyed by a name in lower case, without x-, dashes and underscores.
	unicodeCharsets = map[string]encoding.Encoding{
		"utf8": unicode.UTF8, "utf16": utf16, "unicode": utf16, "unicodebig": utf16,
		"unicodelittle": unicode.UTF16(unicode.LittleEndian, unicode.UseBOM),
		"utf32":         utf32.UTF32(utf32.BigEndian, utf32.UseBOM),
		"utf32be":       utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM),
		"utf32le":       utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM),
	}
	javaAliases = map[string]string{
		"unicodebigunmarked": "UTF-16BE", "utf16be": "UTF-16BE", "unicodelittleunmarked": "UTF-16LE", "utf16le": "UTF-16LE",
		"ascii": "US-ASCII", "latin9": "ISO-8859-15", "koi8r": "KOI8-R", "koi8u": "KOI8-U", "macroman": "macintosh",
		"sjis": "Shift_JIS", "shiftjis": "Shift_JIS", "ms932": "Shift_JIS", "windows31j": "Shift_JIS", "eucjp": "EUC-JP", "iso2022jp": "ISO-2022-JP",
		"gb2312": "GBK", "euccn": "GBK", "ms950": "Big5", "euckr": "EUC-KR", "ms949": "EUC-KR", "windows949": "EUC-KR",
	}
	javaISO     = regexp.MustCompile(`^(?:iso)?8859(\d+)$`)
	javaWindows = regexp.MustCompile(`^(?:cp|ms)(125\d|874)$`)
	punctuation = strings.NewReplacer("-", "", "_", "")
)

// lookupCharset knows IANA's names, and Java's.
func lookupCharset(name string) (encoding.Encoding, error) {
	plain := punctuation.Replace(strings.TrimPrefix(strings.ToLower(name), "x-"))
	if charset := unicodeCharsets[plain]; charset != nil {
		return charset, nil
	}
	iana := cmp.Or(javaAliases[plain], name)
	if javaISO.MatchString(plain) {
		iana = javaISO.ReplaceAllString(plain, "ISO-8859-$1")
	} else if javaWindows.MatchString(plain) {
		iana = javaWindows.ReplaceAllString(plain, "windows-$1")
	}
	charset, err := ianaindex.IANA.Encoding(iana)
	if err != nil || charset == nil {
		return nil, fmt.Errorf("charset %.40q is not supported; use an IANA name such as UTF-8, or register a converter with core.WithConverter", name)
	}
	return charset, nil
}

func (t *transcoder) Marshal(v any) ([]byte, error) {
	if t.err != nil {
		return nil, t.err
	}
	data, err := t.inner.Marshal(v)
	if err != nil {
		return nil, err
	}
	if data, err = t.charset.NewEncoder().Bytes(data); err != nil {
		return nil, fmt.Errorf("the text has a character that charset %s lacks; use UTF-8: %w", t.name, err)
	}
	return data, nil
}

func (t *transcoder) Unmarshal(data []byte, into any) error {
	data, err := t.decode(data)
	if err != nil {
		return err
	}
	return t.inner.Unmarshal(data, into)
}

func (t *transcoder) decode(data []byte) ([]byte, error) {
	if t.err != nil {
		return nil, t.err
	}
	charset := t.charset
	// Java writes a byte order mark. .NET writes none, and puts the low byte first.
	if charset == utf16 && len(data) > 0 && data[0] != 0 {
		charset = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)
	}
	return charset.NewDecoder().Bytes(data)
}
