package wire

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/IBM/sarama"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// A record in a larger batch could not be written again, and so not parked.
var errOversized = fmt.Errorf("expands past %d bytes", MaxSize)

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

// A batch seldom has more than half a megabyte, so the writers keep small windows and blocks.
var (
	zstdEncoder = sync.OnceValue(func() *zstd.Encoder {
		encoder, _ := zstd.NewWriter(nil, zstd.WithWindowSize(1<<20), zstd.WithEncoderCRC(false)) // the batch has a checksum
		return encoder
	})
	gzipWriters = sync.Pool{New: func() any { return gzip.NewWriter(nil) }}
	lz4Writers  = sync.Pool{New: func() any {
		writer := lz4.NewWriter(nil)
		_ = writer.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false)) // as Java writes it
		return writer
	}}
)

// compress replaces the data from an index on.
func compress(codec sarama.CompressionCodec, data []byte, from int) []byte {
	if codec == sarama.CompressionNone {
		return data
	}
	scratch := scratches.Get().(*bytes.Buffer)
	defer scratches.Put(scratch)
	scratch.Reset()
	plain := data[from:]
	scratch.Grow(s2.MaxEncodedLen(len(plain)))
	var packed []byte
	switch codec {
	case sarama.CompressionGZIP:
		packed = compressStream(&gzipWriters, scratch, plain)
	case sarama.CompressionLZ4:
		packed = compressStream(&lz4Writers, scratch, plain)
	case sarama.CompressionSnappy:
		packed = s2.EncodeSnappy(scratch.AvailableBuffer(), plain)
	default:
		packed = zstdEncoder().EncodeAll(plain, scratch.AvailableBuffer())
	}
	return append(data[:from], packed...)
}

func compressStream(writers *sync.Pool, scratch *bytes.Buffer, plain []byte) []byte {
	stream := writers.Get().(interface {
		io.WriteCloser
		Reset(io.Writer)
	})
	defer writers.Put(stream)
	stream.Reset(scratch)
	_, _ = stream.Write(plain) // a buffer takes anything
	_ = stream.Close()
	return scratch.Bytes()
}

// Expand decompresses a batch's records.
func Expand(codec sarama.CompressionCodec, data []byte) ([]byte, error) {
	if codec == sarama.CompressionNone {
		return data, nil
	}
	scratch := scratches.Get().(*bytes.Buffer)
	defer scratches.Put(scratch)
	scratch.Reset()
	expanded, err := expandInto(scratch, codec, data)
	if len(expanded) > MaxSize || errors.Is(err, xerial.ErrDstTooSmall) || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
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
			_, err = scratch.ReadFrom(io.LimitReader(stream, MaxSize+1))
		}
		return scratch.Bytes(), err
	case sarama.CompressionLZ4:
		stream := lz4Readers.Get().(*lz4.Reader)
		defer lz4Readers.Put(stream)
		stream.Reset(bytes.NewReader(data))
		_, err = scratch.ReadFrom(io.LimitReader(stream, MaxSize+1))
		return scratch.Bytes(), err
	case sarama.CompressionSnappy:
		for scratch.Grow(len(data) + 1); ; scratch.Grow(2 * scratch.Cap()) {
			expanded, err = xerial.DecodeCapped(scratch.AvailableBuffer(), data)
			if !errors.Is(err, xerial.ErrDstTooSmall) || scratch.Cap() >= MaxSize {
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
