package sdk

import (
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"time"

	"github.com/streamhost/streamhost/sdk/internal/normal"
)

// Options holds the values that a user set, under their declared names and in
// the form that [Option.Normalize] gives. The items of a list are under
// name[0], name[1] and so on, and the entries of a map under name[key].
type Options map[string]string

// Decode fills the struct that into points to, which is tagged as for
// [OptionsOf]. Options that were not set get their defaults. Its errors wrap [ErrInvalid].
func (o Options) Decode(into any) error {
	structure := reflect.ValueOf(into).Elem()
	var errs []error
	for _, field := range fieldsOf(structure.Type()) {
		if err := o.decode(field.Option, structure.FieldByIndex(field.index)); err != nil {
			errs = append(errs, fmt.Errorf("%w: %s: %w", ErrInvalid, field.Name, err))
		}
	}
	return errors.Join(errs...)
}

func (o Options) decode(option Option, field reflect.Value) error {
	text, set := o[option.Name]
	if !set {
		text = option.Default
	}
	switch option.Type {
	case TypeIgnored:
		return nil
	case TypeRefused:
		_, err := option.Normalize(text)
		return err
	case TypeList:
		field.Set(reflect.ValueOf(normal.List(o, option.Name, text)))
		return nil
	case TypeMap:
		field.Set(reflect.ValueOf(normal.Entries(o, option.Name)))
		return nil
	}
	if !set && text == "" {
		return nil
	}
	text, err := option.Normalize(text)
	if err != nil {
		return err
	}
	if field.Kind() == reflect.Pointer {
		field.Set(reflect.New(field.Type().Elem()))
		field = field.Elem()
	}
	return setScalar(field, option.Type, text)
}

// setScalar stores text that has been normalized, and so is known to parse.
func setScalar(field reflect.Value, optionType OptionType, text string) error {
	switch optionType {
	case TypeBool:
		field.SetBool(text == "true")
	case TypeDuration:
		duration, _ := time.ParseDuration(text)
		field.SetInt(int64(duration))
	case TypeInt, TypeSize:
		number, _ := strconv.ParseInt(text, 10, 64)
		if field.OverflowInt(number) {
			return fmt.Errorf("%d is out of range", number)
		}
		field.SetInt(number)
	case TypeFloat:
		number, _ := strconv.ParseFloat(text, 64)
		field.SetFloat(number)
	default:
		field.SetString(text)
	}
	return nil
}
