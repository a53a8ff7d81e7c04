package kafka

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/IBM/sarama"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// A record in a larger batch could not be written again, and so not parked.
var errOversized = fmt.Errorf("expands past %d bytes", maxRecordSize)

var (
	zstdDecoder = sync.OnceValue(func() *zstd.Decoder {
		decoder, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxRecordSize)) // only a bad option fails
		return decoder
	})
	gzipReaders = sync.Pool{New: func() any { return new(gzip.Reader) }}
	lz4Readers  = sync.Pool{New: func() any { return lz4.NewReader(nil) }}
)

// expand decompresses a batch's records.
func expand(codec sarama.CompressionCodec, data []byte) (expanded []byte, err error) {
	switch codec {
	case sarama.CompressionNone:
		return data, nil
	case sarama.CompressionGZIP:
		stream := gzipReaders.Get().(*gzip.Reader)
		defer gzipReaders.Put(stream)
		if err = stream.Reset(bytes.NewReader(data)); err == nil {
			expanded, err = io.ReadAll(io.LimitReader(stream, maxRecordSize+1))
		}
	case sarama.CompressionLZ4:
		stream := lz4Readers.Get().(*lz4.Reader)
		defer lz4Readers.Put(stream)
		stream.Reset(bytes.NewReader(data))
		expanded, err = io.ReadAll(io.LimitReader(stream, maxRecordSize+1))
	case sarama.CompressionSnappy:
		err = xerial.ErrDstTooSmall
		for room := len(data) + 1; room < maxRecordSize && errors.Is(err, xerial.ErrDstTooSmall); {
			room = min(2*room, maxRecordSize)
			expanded, err = xerial.DecodeCapped(make([]byte, 0, room), data)
		}
	case sarama.CompressionZSTD:
		expanded, err = zstdDecoder().DecodeAll(data, nil)
	default:
		err = fmt.Errorf("compression type %d is unknown", codec)
	}
	if len(expanded) > maxRecordSize || errors.Is(err, xerial.ErrDstTooSmall) || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		return nil, errOversized
	}
	if err != nil {
		return nil, fmt.Errorf("cannot be expanded: %w", err)
	}
	return expanded, nil
}
