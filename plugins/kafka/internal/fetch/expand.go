package fetch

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

	"github.com/streamhost/streamhost/plugins/kafka/internal/record"
)

// A record in a larger batch could not be written again, and so not parked.
var errOversized = fmt.Errorf("expands past %d bytes", record.MaxSize)

var (
	zstdDecoder = sync.OnceValue(func() *zstd.Decoder {
		const largestWindow = 128 << 20                                             // of the highest level; the limit on memory bounds that too
		decoder, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(largestWindow)) // only a bad option fails
		return decoder
	})
	gzipReaders = sync.Pool{New: func() any { return new(gzip.Reader) }}
	lz4Readers  = sync.Pool{New: func() any { return lz4.NewReader(nil) }}
	scratches   = sync.Pool{New: func() any { return new(bytes.Buffer) }}
)

// expand decompresses a batch's records.
func expand(codec sarama.CompressionCodec, data []byte) ([]byte, error) {
	if codec == sarama.CompressionNone {
		return data, nil
	}
	scratch := scratches.Get().(*bytes.Buffer)
	defer scratches.Put(scratch)
	scratch.Reset()
	expanded, err := expandInto(scratch, codec, data)
	if len(expanded) > record.MaxSize || errors.Is(err, xerial.ErrDstTooSmall) || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		return nil, errOversized
	} else if err != nil {
		return nil, fmt.Errorf("cannot be expanded: %w", err)
	}
	return bytes.Clone(expanded), nil
}

func expandInto(scratch *bytes.Buffer, codec sarama.CompressionCodec, data []byte) (expanded []byte, err error) {
	switch codec {
	case sarama.CompressionGZIP:
		stream := gzipReaders.Get().(*gzip.Reader)
		defer gzipReaders.Put(stream)
		if err = stream.Reset(bytes.NewReader(data)); err == nil {
			_, err = scratch.ReadFrom(io.LimitReader(stream, record.MaxSize+1))
		}
		return scratch.Bytes(), err
	case sarama.CompressionLZ4:
		stream := lz4Readers.Get().(*lz4.Reader)
		defer lz4Readers.Put(stream)
		stream.Reset(bytes.NewReader(data))
		_, err = scratch.ReadFrom(io.LimitReader(stream, record.MaxSize+1))
		return scratch.Bytes(), err
	case sarama.CompressionSnappy:
		for scratch.Grow(len(data) + 1); ; scratch.Grow(2 * scratch.Cap()) {
			expanded, err = xerial.DecodeCapped(scratch.AvailableBuffer(), data)
			if !errors.Is(err, xerial.ErrDstTooSmall) || scratch.Cap() >= record.MaxSize {
				return expanded, err
			}
		}
	case sarama.CompressionZSTD:
		if expanded, err = zstdDecoder().DecodeAll(data, scratch.AvailableBuffer()); err == nil {
			*scratch = *bytes.NewBuffer(expanded) // it may have grown
		}
		return expanded, err
	}
	return nil, fmt.Errorf("compression type %d is unknown", codec)
}
