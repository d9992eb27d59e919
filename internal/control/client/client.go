// Package client calls a node's API, for Hearth's own commands.
package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/textproto"
	"net/url"
	"strings"

	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/apitypes"
)

// Client has what wrangler has: a base URL, a token and an account.
type Client struct{ BaseURL, Token, Account string }

// Call sends JSON, or nothing if in is nil, and reads the result into out, which
// may be nil. A path that begins with /hearth/ is beside the base URL; any other
// is below it, with {account} filled in. A refusal is an *apierror.Error.
func (c Client) Call(ctx context.Context, method, path string, in, out any) error {
	var body io.Reader
	if in != nil {
		encoded, err := json.Marshal(in)
		if err != nil {
			return err
		}
		body = bytes.NewReader(encoded)
	}
	return c.send(ctx, method, path, "application/json", body, out)
}

func (c Client) send(ctx context.Context, method, path, contentType string, body io.Reader, out any) error {
	base := strings.TrimSuffix(c.BaseURL, "/")
	if strings.HasPrefix(path, "/hearth/") {
		base = strings.TrimSuffix(base, apitypes.Prefix)
	}
	req, err := http.NewRequestWithContext(ctx, method,
		base+strings.Replace(path, "{account}", url.PathEscape(c.Account), 1), body)
	if err != nil {
		return err
	}
	req.Header.Set("Authorization", "Bearer "+c.Token)
	req.Header.Set("Content-Type", contentType)
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return fmt.Errorf("%w. Is a node running there?", err)
	}
	defer resp.Body.Close()
	reply := struct {
		Success bool
		Errors  []*apierror.Error
		Result  any
	}{Result: out}
	if err := json.NewDecoder(resp.Body).Decode(&reply); err != nil || !reply.Success && len(reply.Errors) == 0 {
		return fmt.Errorf("%s answered %s, and not as Hearth's API does. Check CLOUDFLARE_API_BASE_URL", req.URL.Host,
			resp.Status)
	}
	if !reply.Success {
		reply.Errors[0].Status = resp.StatusCode
		return reply.Errors[0]
	}
	return nil
}

// Nodes describes the live nodes.
func (c Client) Nodes(ctx context.Context) (nodes []apitypes.Node, err error) {
	err = c.Call(ctx, http.MethodGet, "/hearth/v1/nodes", nil, &nodes)
	return nodes, err
}

// ESModule is the media type of a JavaScript module.
const ESModule = "application/javascript+module"

// File is a module of a bundle.
type File struct {
	Name, Type string
	Data       []byte
}

// ScriptPath is a Worker's path, for Call.
func ScriptPath(name string) string {
	return "/accounts/{account}/workers/scripts/" + url.PathEscape(name)
}

// Upload makes a bundle the live version of a Worker. The first file is the main module.
func (c Client) Upload(ctx context.Context, path string, metadata map[string]any, files ...File) error {
	all := map[string]any{"main_module": files[0].Name}
	for name, value := range metadata {
		all[name] = value
	}
	encoded, err := json.Marshal(all)
	if err != nil {
		return err
	}
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	for _, file := range append([]File{{"metadata", "application/json", encoded}}, files...) {
		part, err := form.CreatePart(textproto.MIMEHeader{
			"Content-Disposition": {multipart.FileContentDisposition(file.Name, file.Name)}, "Content-Type": {file.Type},
		})
		if err != nil {
			return err
		}
		_, _ = part.Write(file.Data)
	}
	return errors.Join(form.Close(), c.send(ctx, http.MethodPut, path, form.FormDataContentType(), &body, nil))
}

// Deploy uploads a Worker, and makes it answer below the cluster's domain.
func (c Client) Deploy(ctx context.Context, name string, metadata map[string]any, files ...File) error {
	if err := c.Upload(ctx, ScriptPath(name), metadata, files...); err != nil {
		return err
	}
	return c.Call(ctx, http.MethodPost, ScriptPath(name)+"/subdomain", map[string]bool{"enabled": true}, nil)
}
