package protobuf

import (
	"fmt"
	"sync"

	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoregistry"
)

const googleType = "package google.type; "

// commonSources have the fields of the types that Confluent's registry takes for known, and so does not serve.
var commonSources = [][2]string{
	{"confluent/type/decimal", `package confluent.type; message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }`},
	{"confluent/types/decimal", `import public "confluent/type/decimal.proto";`},
	{"google/type/calendar_period", googleType + `enum CalendarPeriod {
		CALENDAR_PERIOD_UNSPECIFIED = 0; DAY = 1; WEEK = 2; FORTNIGHT = 3; MONTH = 4; QUARTER = 5; HALF = 6; YEAR = 7; }`},
	{"google/type/color", googleType + `import "google/protobuf/wrappers.proto";
		message Color { float red = 1; float green = 2; float blue = 3; google.protobuf.FloatValue alpha = 4; }`},
	{"google/type/date", googleType + `message Date { int32 year = 1; int32 month = 2; int32 day = 3; }`},
	{"google/type/datetime", googleType + `import "google/protobuf/duration.proto"; message TimeZone { string id = 1; string version = 2; }
		message DateTime { int32 year = 1; int32 month = 2; int32 day = 3; int32 hours = 4; int32 minutes = 5; int32 seconds = 6; int32 nanos = 7;
		oneof time_offset { google.protobuf.Duration utc_offset = 8; TimeZone time_zone = 9; } }`},
	{"google/type/dayofweek", googleType + `enum DayOfWeek {
		DAY_OF_WEEK_UNSPECIFIED = 0; MONDAY = 1; TUESDAY = 2; WEDNESDAY = 3; THURSDAY = 4; FRIDAY = 5; SATURDAY = 6; SUNDAY = 7; }`},
	{"google/type/decimal", googleType + `message Decimal { string value = 1; }`},
	{"google/type/expr", googleType + `message Expr { string expression = 1; string title = 2; string description = 3; string location = 4; }`},
	{"google/type/fraction", googleType + `message Fraction { int64 numerator = 1; int64 denominator = 2; }`},
	{"google/type/interval", googleType + `import "google/protobuf/timestamp.proto";
		message Interval { google.protobuf.Timestamp start_time = 1; google.protobuf.Timestamp end_time = 2; }`},
	{"google/type/latlng", googleType + `message LatLng { double latitude = 1; double longitude = 2; }`},
	{"google/type/localized_text", googleType + `message LocalizedText { string text = 1; string language_code = 2; }`},
	{"google/type/money", googleType + `message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }`},
	{"google/type/month", googleType + `enum Month { MONTH_UNSPECIFIED = 0; JANUARY = 1; FEBRUARY = 2; MARCH = 3; APRIL = 4; MAY = 5;
		JUNE = 6; JULY = 7; AUGUST = 8; SEPTEMBER = 9; OCTOBER = 10; NOVEMBER = 11; DECEMBER = 12; }`},
	{"google/type/phone_number", googleType + `message PhoneNumber { message ShortCode { string region_code = 1; string number = 2; }
		oneof kind { string e164_number = 1; ShortCode short_code = 2; } string extension = 3; }`},
	{"google/type/postal_address", googleType + `message PostalAddress { int32 revision = 1; string region_code = 2; string language_code = 3;
		string postal_code = 4; string sorting_code = 5; string administrative_area = 6; string locality = 7; string sublocality = 8;
		repeated string address_lines = 9; repeated string recipients = 10; string organization = 11; }`},
	{"google/type/quaternion", googleType + `message Quaternion { double x = 1; double y = 2; double z = 3; double w = 4; }`},
	{"google/type/timeofday", googleType + `message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }`},
}

// commonFiles stay out of the global registry, where they would clash with an application's generated packages.
var commonFiles = sync.OnceValue(func() *protoregistry.Files {
	files := new(protoregistry.Files)
	for _, path := range []string{"wrappers", "duration", "timestamp"} {
		file, _ := protoregistry.GlobalFiles.FindFileByPath("google/protobuf/" + path + ".proto") // this package links them
		_ = files.RegisterFile(file)
	}
	for _, source := range commonSources {
		if err := addFile(files, source[0]+".proto", `syntax = "proto3"; `+source[1]); err != nil {
			panic(fmt.Sprint(source[0], ": ", err))
		}
	}
	return files
})

func addFile(files *protoregistry.Files, path, text string) error {
	parsed, err := parseFile(text)
	if err != nil {
		return err
	}
	parsed.Name = &path
	file, err := protodesc.NewFile(parsed, files)
	if err != nil {
		return err
	}
	return files.RegisterFile(file)
}
