package s3api

import (
	"bufio"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/smithy-go/encoding/httpbinding"
)

var (
	testKey  = aws.Credentials{AccessKeyID: "key", SecretAccessKey: "secret"}
	signedAt = time.Date(2026, 12, 1, 9, 30, 0, 0, time.UTC)
)

// signed returns a request that the AWS SDK has signed.
func signed(t *testing.T, key, payload string) *http.Request {
	r := httptest.NewRequest(http.MethodPut, "http://r2.example/b/"+httpbinding.EscapePath(key, false)+"?k="+url.QueryEscape(key), nil)
	r.Header.Set("X-Amz-Content-Sha256", payload)
	signer := v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true })
	if err := signer.SignHTTP(t.Context(), testKey, r, payload, "s3", "auto", signedAt); err != nil {
		t.Fatal(err)
	}
	return r
}

func verified(r *http.Request, now time.Time) (*signature, error) {
	s, err := parseSignature(r, r.URL.Query())
	if err != nil {
		return nil, err
	}
	return s, s.verify(r, r.URL.Query(), testKey.SecretAccessKey, now)
}

func FuzzSignatures(f *testing.F) {
	f.Add("a b+é/../%2F~*", algorithm+" Credential=key/20261201/auto/s3/aws4_request, SignedHeaders=host, Signature=00")
	f.Fuzz(func(t *testing.T, key, forged string) {
		r := signed(t, key, unsignedPayload)
		if _, err := verified(r, signedAt); err != nil {
			t.Fatalf("the SDK's signature is refused: %v", err)
		}
		if _, err := verified(r, signedAt.Add(maxSkew+time.Second)); err == nil {
			t.Fatal("an old signature is taken")
		}
		r.Method = http.MethodDelete
		for _, header := range []string{r.Header.Get("Authorization"), forged} {
			r.Header.Set("Authorization", header)
			if _, err := verified(r, signedAt); err == nil {
				t.Fatalf("%q is taken", header)
			}
		}
	})
}

func TestSignedChunks(t *testing.T) {
	s, err := verified(signed(t, "k", "STREAMING-AWS4-HMAC-SHA256-PAYLOAD"), signedAt)
	if err != nil {
		t.Fatal(err)
	}
	// The SDK signs an event as S3 signs a chunk, if the event has no headers.
	seed, _ := hex.DecodeString(s.given)
	signer := v4.NewStreamSigner(testKey, "s3", "auto", seed)
	var coded string
	for _, chunk := range []string{"first ", "second", ""} {
		sum, _ := signer.GetSignature(t.Context(), nil, []byte(chunk), signedAt)
		coded += fmt.Sprintf("%x;chunk-signature=%x\r\n%s\r\n", len(chunk), sum, chunk)
	}
	read := func(coded string) (string, error) {
		text, err := io.ReadAll(&chunkedBody{in: bufio.NewReader(strings.NewReader(coded)), trailers: http.Header{}, signature: s, previous: s.given})
		return string(text), err
	}
	if text, err := read(coded); text != "first second" || err != nil {
		t.Fatalf("got %q, %v", text, err)
	}
	for _, bad := range []string{strings.Replace(coded, "second", "SECOND", 1), coded[:strings.LastIndex(coded, "0;chunk")]} {
		if _, err := read(bad); err == nil {
			t.Errorf("%q is taken", bad)
		}
	}
}

func FuzzChunks(f *testing.F) {
	f.Add("3\r\nabc\r\n0\r\nx-amz-checksum-crc32:NSRBwg==\r\n\r\n")
	f.Fuzz(func(t *testing.T, coded string) {
		text, _ := io.ReadAll(&chunkedBody{in: bufio.NewReader(strings.NewReader(coded)), trailers: http.Header{}})
		if len(text) > len(coded) {
			t.Fatalf("%q gave %q", coded, text)
		}
	})
}
