package main

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"hash"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/evloop/evloop"
)

const chunkSize = 256 << 10

// A packer takes one file at a time round the cycle of read, compress and write. It
// has one request out at any moment, which is why jobs may use its buffers.
type packer struct {
	tree   *tree
	chunk  []byte
	output bytes.Buffer
	hash   hash.Hash
	zip    *gzip.Writer

	name          string
	src, dst      *evloop.File // dst is nil without an output directory
	size, gzipped int64
	err           error
}

func newPacker(t *tree) *packer {
	return &packer{tree: t, chunk: make([]byte, chunkSize), hash: sha256.New(), zip: gzip.NewWriter(nil)}
}

func (p *packer) pack(name string) {
	p.name, p.src, p.dst, p.size, p.gzipped, p.err = name, nil, nil, 0, 0, nil
	p.hash.Reset()
	p.output.Reset()
	p.zip.Reset(&p.output)
	t := p.tree
	t.loop.Open(t.ctx, filepath.Join(t.root, name), then(p, func(src *evloop.File) {
		if p.src = src; t.out == "" {
			p.read()
		} else {
			src.Stat(t.ctx, then(p, p.create))
		}
	}))
}

// then returns a done that goes on with next, or after a failure gives up on the file.
func then[T any](p *packer, next func(T)) func(T, error) {
	return func(v T, err error) {
		if err != nil {
			p.finish(err)
		} else {
			next(v)
		}
	}
}

// create opens the output, no more readable than its source. Like finish it ignores
// an interrupt, so that a file that was created is always either completed or removed.
func (p *packer) create(src fs.FileInfo) {
	t, ctx := p.tree, context.Background()
	path := filepath.Join(t.out, p.name+".gz")
	evloop.Submit(ctx, t.loop, func(context.Context) (struct{}, error) {
		return struct{}{}, os.MkdirAll(filepath.Dir(path), 0o777)
	}, then(p, func(struct{}) {
		t.loop.OpenFile(ctx, path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, src.Mode().Perm(), then(p, func(dst *evloop.File) {
			p.dst = dst
			p.read()
		}))
	}))
}

func (p *packer) read() {
	p.src.ReadAt(p.tree.ctx, p.chunk, p.size, func(n int, err error) {
		last := errors.Is(err, io.EOF)
		if err != nil && !last {
			p.finish(err)
			return
		}
		p.size += int64(n)
		p.tree.bytes += int64(n)
		p.compress(p.chunk[:n], last)
	})
}

func (p *packer) compress(data []byte, last bool) {
	evloop.Compute(p.tree.ctx, p.tree.loop, func(context.Context) (bool, error) {
		p.hash.Write(data)
		_, err := p.zip.Write(data)
		if last && err == nil {
			err = p.zip.Close()
		}
		return last, err
	}, then(p, p.write))
}

func (p *packer) write(last bool) {
	written := func(n int) {
		p.gzipped += int64(n)
		if p.output.Reset(); last {
			p.finish(nil)
		} else {
			p.read()
		}
	}
	if p.dst == nil {
		written(p.output.Len())
	} else {
		p.dst.Write(p.tree.ctx, p.output.Bytes(), then(p, written))
	}
}

// finish closes the files, and removes an output that is not whole.
func (p *packer) finish(err error) {
	if p.err = err; p.src != nil {
		p.src.Close()
	}
	if p.dst == nil {
		p.tree.finished(p)
		return
	}
	p.dst.OnClose(func(err error) {
		if p.err = cmp.Or(p.err, err); p.err == nil {
			p.tree.finished(p)
			return
		}
		path := p.dst.Name()
		evloop.Submit(context.Background(), p.tree.loop, func(context.Context) (struct{}, error) {
			return struct{}{}, os.Remove(path)
		}, func(_ struct{}, err error) {
			p.tree.fail(err)
			p.tree.finished(p)
		})
	})
	p.dst.Close()
}
