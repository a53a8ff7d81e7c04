"""Writes or reads a topic with Confluent's serializers, as the request on standard input says."""

import base64
import datetime
import decimal
import json
import pathlib
import subprocess
import sys
import tempfile
import time
import types

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient, topic_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory, timestamp_pb2


class Registry(SchemaRegistryClient):
    """The client asks for Protobuf schemas as descriptors in base64, which Apicurio cannot give. So protoc compiles their source."""

    def save(self, folder, name, schema):
        pathlib.Path(folder, name).write_text(schema.schema_str)
        for reference in schema.references or []:
            self.save(folder, reference.name, self.get_version(reference.subject, reference.version).schema)

    def compiled(self, schema):
        with tempfile.TemporaryDirectory() as folder:
            self.save(folder, "root.proto", schema)
            subprocess.run([sys.executable, "-m", "grpc_tools.protoc", "-I.", "--descriptor_set_out=set", "root.proto"], cwd=folder, check=True)
            file = descriptor_pb2.FileDescriptorSet.FromString(pathlib.Path(folder, "set").read_bytes()).file[0]
        return Schema(base64.b64encode(file.SerializeToString()).decode(), "PROTOBUF", schema.references)

    def get_schema(self, schema_id, subject_name=None, fmt=None):
        found = super().get_schema(schema_id, subject_name)
        return self.compiled(found) if fmt else found

    def get_version(self, subject_name, version="latest", deleted=False, fmt=None):
        found = super().get_version(subject_name, version, deleted)
        return types.SimpleNamespace(schema=self.compiled(found.schema)) if fmt else found


request = json.load(sys.stdin)
registry = Registry({"url": request["Registry"]})
topic, kind = request["Topic"], request["Format"]


def message_class(part):
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    for file in part["Files"]:
        pool.AddSerializedFile(base64.b64decode(file))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(part["Message"]))


def logical(fields):
    for name, parse in {"placed_at": datetime.datetime.fromisoformat, "amount": decimal.Decimal}.items():
        if name in fields:
            fields[name] = parse(fields[name])
    return fields


def serializer(part):
    conf = {"subject.name.strategy": topic_subject_name_strategy}
    if kind == "protobuf":
        cls = message_class(part)
        write = ProtobufSerializer(cls, registry, conf)
        return lambda text, context: write(json_format.Parse(text, cls()), context)
    schema_type = "AVRO" if kind == "avro" else "JSON"
    references = []
    for name, text in (part["References"] or {}).items():
        registry.register_schema(f"{topic}-{name}", Schema(text, schema_type))
        references.append(SchemaReference(name, f"{topic}-{name}", 1))
    schema = Schema(part["Schema"], schema_type, references)
    if kind == "avro":
        write = AvroSerializer(registry, schema, conf=conf)
        return lambda text, context: write(json.loads(text, object_hook=logical), context)
    write = JSONSerializer(schema, registry, conf=conf)
    return lambda text, context: write(json.loads(text), context)


def deserializer(part):
    conf = {"subject.name.strategy": topic_subject_name_strategy}
    if kind == "protobuf":
        read = ProtobufDeserializer(message_class(part), conf, registry)
        return lambda data, context: json_format.MessageToDict(read(data, context), preserving_proto_field_name=True)
    if kind == "avro":
        return AvroDeserializer(registry, conf=conf)
    return JSONDeserializer(None, schema_registry_client=registry, conf=conf)


contexts = SerializationContext(topic, "key"), SerializationContext(topic, "value")
if request["Write"]:
    producer, failures = Producer({"bootstrap.servers": request["Brokers"]}), []
    key, value = serializer(request["Key"]), serializer(request["Value"])
    for k, v in request["Write"]:
        producer.produce(topic, value(v, contexts[1]), key(k, contexts[0]), on_delivery=lambda error, _: error and failures.append(error))
    if producer.flush(90) or failures:
        sys.exit(f"not sent: {failures}")
else:
    consumer = Consumer({"bootstrap.servers": request["Brokers"], "group.id": topic, "enable.auto.commit": False})
    consumer.assign([TopicPartition(topic, 0, 0)])
    key, value = deserializer(request["Key"]), deserializer(request["Value"])
    left, deadline = request["Read"], time.monotonic() + 90
    while left and time.monotonic() < deadline:
        if record := consumer.poll(1):
            print(json.dumps([key(record.key(), contexts[0]), value(record.value(), contexts[1])], default=str, sort_keys=True, separators=(",", ":")))
            left -= 1
    consumer.close()
