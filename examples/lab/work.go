package main

import (
	"compress/gzip"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha512"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"
)

// A workload is CPU work that any goroutine can do.
type workload struct {
	do    func() error
	bytes int
}

// hashing returns as many rounds of PBKDF2-SHA512 as take this machine about d.
func hashing(d time.Duration) (workload, error) {
	hash := func(rounds int) error {
		_, err := pbkdf2.Key(sha512.New, "correct horse battery", []byte("sixteen bytes ok"), rounds, sha512.Size)
		return err
	}
	// The fastest of many short tries, since a disturbed one would make the job too small.
	const tries, probeRounds = 40, 1000
	fastest := time.Hour
	for range tries {
		began := time.Now()
		probes := 0
		for ; probes == 0 || time.Since(began) == 0; probes++ { // Windows' clock moves in steps
			if err := hash(probeRounds); err != nil {
				return workload{}, err
			}
		}
		fastest = min(fastest, time.Since(began)/time.Duration(probes))
	}
	rounds := int(probeRounds*d/fastest) + 1
	return workload{do: func() error { return hash(rounds) }}, nil
}

// parsing returns the decoding of a JSON document of at least n bytes.
func parsing(n int) workload {
	doc := []byte("[")
	for i := 0; len(doc) < n; i++ {
		doc = fmt.Appendf(doc, `{"id":%d,"name":"user %[1]d","tags":["red","green"],"score":%[1]d.5},`, i)
	}
	doc[len(doc)-1] = ']'
	return workload{bytes: len(doc), do: func() error {
		var users []struct {
			ID    int
			Name  string
			Tags  []string
			Score float64
		}
		return json.Unmarshal(doc, &users)
	}}
}

// compressing returns the gzipping of n random bytes.
func compressing(n int) workload {
	data := make([]byte, n)
	rand.Read(data)
	return workload{bytes: n, do: func() error {
		w := gzip.NewWriter(io.Discard)
		_, err := w.Write(data)
		return errors.Join(err, w.Close())
	}}
}
