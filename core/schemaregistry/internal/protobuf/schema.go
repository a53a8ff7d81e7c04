// Package protobuf reads and writes Protobuf messages, each after the indexes that find its type in the schema.
package protobuf

import (
	"encoding/base64"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile/options"
	"github.com/bufbuild/protocompile/parser"
	"github.com/bufbuild/protocompile/reporter"
	"github.com/jhump/protoreflect/v2/protoprint"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	// A registry takes these files for known, and so has no references to them.
	_ "google.golang.org/protobuf/types/known/anypb"
	_ "google.golang.org/protobuf/types/known/apipb"
	_ "google.golang.org/protobuf/types/known/durationpb"
	_ "google.golang.org/protobuf/types/known/emptypb"
	_ "google.golang.org/protobuf/types/known/fieldmaskpb"
	_ "google.golang.org/protobuf/types/known/structpb"
	_ "google.golang.org/protobuf/types/known/timestamppb"
	_ "google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/streamhost/streamhost/core/schemaregistry/internal/format"
)

// Format is Protobuf.
var Format = format.Format{Parse: parse, Describe: describe}

func parse(source *format.Source, o format.Options) (format.Schema, error) {
	s, imports := &schema{maxSize: o.MaxSize}, resolver{new(protoregistry.Files)}
	return s, source.Walk(func(each *format.Source) error {
		file, err := parseFile(each.Text)
		if err != nil {
			return err
		}
		file.Name = new(each.Name)
		if each == source {
			file.Name = new("(schema)")
		}
		// A generated message needs no import, so only reading a field of a missing type fails.
		s.file, err = protodesc.FileOptions{AllowUnresolvable: true}.New(file, imports)
		if _, missing := imports.Files.FindFileByPath(each.Name); err == nil && missing != nil && each != source {
			err = imports.RegisterFile(s.file)
		}
		return err
	})
}

// parseFile takes either form that a registry does: source, or a descriptor in base64.
func parseFile(text string) (*descriptorpb.FileDescriptorProto, error) {
	if binary, err := base64.StdEncoding.DecodeString(text); err == nil {
		file := new(descriptorpb.FileDescriptorProto)
		return file, proto.Unmarshal(binary, file)
	}
	handler := reporter.NewHandler(nil)
	tree, err := parser.Parse("schema", strings.NewReader(text), handler)
	if err != nil {
		return nil, err
	}
	result, err := parser.ResultFromAST(tree, false, handler) // Java spells out the entries of maps, which protoc forbids
	if err != nil {
		return nil, err
	}
	moveEntriesLast(result.FileDescriptorProto().GetMessageType())
	_, err = options.InterpretUnlinkedOptions(result)
	return result.FileDescriptorProto(), err
}

// moveEntriesLast keeps the messages that the parser makes for maps from counting among those of the source.
func moveEntriesLast(messages []*descriptorpb.DescriptorProto) {
	for _, m := range messages {
		slices.SortStableFunc(m.GetNestedType(), func(a, b *descriptorpb.DescriptorProto) int {
			return rank(a.GetOptions().GetMapEntry()) - rank(b.GetOptions().GetMapEntry())
		})
		moveEntriesLast(m.GetNestedType())
	}
}

func rank(last bool) int {
	if last {
		return 1
	}
	return 0
}

// resolver finds a schema's references, then the common types, and then the files that the program links.
type resolver struct{ *protoregistry.Files }

func (r resolver) FindFileByPath(path string) (protoreflect.FileDescriptor, error) {
	if file, err := r.Files.FindFileByPath(path); err == nil || !isBuiltIn(path) {
		return file, err
	}
	if file, err := commonFiles().FindFileByPath(path); err == nil {
		return file, nil
	}
	return protoregistry.GlobalFiles.FindFileByPath(path)
}

func (r resolver) FindDescriptorByName(name protoreflect.FullName) (protoreflect.Descriptor, error) {
	if found, err := r.Files.FindDescriptorByName(name); err == nil {
		return found, nil
	}
	if found, err := commonFiles().FindDescriptorByName(name); err == nil {
		return found, nil
	}
	found, err := protoregistry.GlobalFiles.FindDescriptorByName(name)
	if err != nil || !isBuiltIn(found.ParentFile().Path()) {
		return nil, protoregistry.NotFound
	}
	return found, nil
}

func isBuiltIn(path string) bool {
	return slices.ContainsFunc([]string{"google/protobuf/", "google/type/", "confluent/"}, func(folder string) bool { return strings.HasPrefix(path, folder) })
}

// descriptorOf is nil for a type that is not a generated message.
func descriptorOf(t reflect.Type) protoreflect.MessageDescriptor {
	if m, ok := reflect.New(t).Interface().(proto.Message); ok {
		return m.ProtoReflect().Descriptor()
	}
	return nil
}

func describe(t reflect.Type, _ string) (*format.Source, error) {
	message := descriptorOf(t)
	if message == nil {
		return nil, nil
	}
	source, err := sourceOf(message.ParentFile(), map[string]*format.Source{})
	if err != nil {
		return nil, fmt.Errorf("the schema of %s: %w", t, err)
	}
	source.Name = string(message.FullName())
	return source, nil
}

// printer puts nested messages before any map, so that their indexes are the same however a client counts its entries.
var printer = protoprint.Printer{
	Compact: true, ForceFullyQualifiedNames: true,
	CustomSortFunction: func(a, b protoprint.Element) bool {
		return a.Kind() != protoprint.KindField && b.Kind() == protoprint.KindField
	},
}

func sourceOf(file protoreflect.FileDescriptor, made map[string]*format.Source) (*format.Source, error) {
	if source := made[file.Path()]; source != nil {
		return source, nil
	}
	text, err := printer.PrintProtoToString(file)
	source := &format.Source{Name: file.Path(), Text: text}
	made[file.Path()] = source
	for i := 0; i < file.Imports().Len() && err == nil; i++ {
		if imported := file.Imports().Get(i); !isBuiltIn(imported.Path()) && !imported.IsPlaceholder() {
			var reference *format.Source
			reference, err = sourceOf(imported.FileDescriptor, made)
			source.References = append(source.References, reference)
		}
	}
	return source, err
}
