# Run "buf generate" in this folder, with the two plugins on PATH.
version: v2
plugins:
  - local: protoc-gen-go
    out: ../..
    opt: module=github.com/streamhost/streamhost
  - local: protoc-gen-go-grpc
    out: ../..
    opt: module=github.com/streamhost/streamhost
