package cfapi

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/catalog"
	"github.com/hearth-workers/hearth/internal/control/apierror"
	"github.com/hearth-workers/hearth/internal/control/deploy"
	"github.com/hearth-workers/hearth/internal/control/rest"
	"github.com/hearth-workers/hearth/internal/store"
	"github.com/hearth-workers/hearth/internal/store/blob"
)

// Wrangler sends a list of files, is told which to upload, and gets a token for
// the whole set with the last of them. An upload's progress is in the store.

const (
	maxAssets      = 100_000
	maxAssetSize   = 25 << 20
	maxAssetList   = 32 << 20
	maxAssetBucket = 8 << 20
	assetGrantLife = time.Hour

	uploadingAssets = "assets/uploading"
	uploadedAssets  = "assets/uploaded"
)

// assetSession is in the token for uploads. Its index has no blobs yet for the files that are wanted.
type assetSession struct {
	ID    string
	Index blob.ID
	// Wanted counts distinct hashes.
	Wanted int
}

// assetProgress has the token for the next step. Buckets lists the hashes to upload, a request for each list.
type assetProgress struct {
	JWT     string     `json:"jwt,omitempty"`
	Buckets [][]string `json:"buckets,omitzero"`
}

func (s assetSession) folder() string { return tempFolder + s.ID + "/" }

func (a *api) routeAssets() {
	a.route("POST "+script+"/assets-upload-session", rest.WriteWorkers, a.beginAssets)
	a.route("POST "+userScript+"/assets-upload-session", rest.WriteWorkers, a.beginAssets)
	a.server.RouteWithoutToken("POST "+account+"/workers/assets/upload", a.uploadAssets)
}

// jwt gives a grant the three parts that wrangler expects, and an expiry that it can read.
func jwt(sealed string) string {
	claims := fmt.Appendf(nil, `{"exp":%d}`, time.Now().Add(assetGrantLife).Unix())
	return "e30." + base64.RawURLEncoding.EncodeToString(claims) + "." + sealed
}

func fromJWT(token string) string { return token[strings.LastIndexByte(token, '.')+1:] }

func checkAssets(files map[string]catalog.Asset) error {
	if len(files) > maxAssets {
		return apierror.Invalid("there are %d assets; the limit is %d", len(files), maxAssets)
	}
	for name, file := range files {
		inner, rooted := strings.CutPrefix(name, "/")
		tooLong := len(name) > 2048 || slices.ContainsFunc(strings.Split(inner, "/"), func(part string) bool {
			return len(part) > 255
		})
		switch {
		case !rooted || !fs.ValidPath(inner) || inner == "." || tooLong || strings.ContainsRune(name, 0):
			return apierror.Invalid("the asset %.300q must be a file's path that begins with /", name)
		case file.Size < 0 || file.Size > maxAssetSize:
			return apierror.Invalid("the asset %q is %.1f MiB; the limit is %d MiB. Move it to R2", name,
				mebibytes(file.Size), maxAssetSize>>20)
		case file.Hash == "" || len(file.Hash) > 128:
			return apierror.Invalid("the asset %q needs a hash of up to 128 characters", name)
		}
		for folder := path.Dir(name); folder != "/"; folder = path.Dir(folder) {
			if _, clash := files[folder]; clash {
				return apierror.Invalid("the asset %q is both a file and a folder", folder)
			}
		}
	}
	return nil
}

// knownAssets returns the blobs of the Worker's latest version, by the hashes that they came with.
func (a *api) knownAssets(c *call) (map[string]blob.ID, error) {
	known := map[string]blob.ID{}
	w := c.Snapshot.Workers.Get(string(c.key()))
	if w == nil {
		return known, nil
	}
	m, err := a.Catalog.LatestManifest(c.Ctx, w)
	if err != nil || m.Assets == nil {
		return known, err
	}
	index, err := a.Catalog.AssetIndex(c.Ctx, m.Assets.Index)
	for _, file := range index.Files {
		known[file.Hash] = file.Blob
	}
	return known, err
}

func (a *api) beginAssets(c *call) (any, error) {
	var body struct{ Manifest map[string]catalog.Asset }
	if err := c.DecodeUpTo(maxAssetList, "the list of assets", &body); err != nil {
		return nil, err
	} else if err := checkAssets(body.Manifest); err != nil {
		return nil, err
	}
	known, err := a.knownAssets(c)
	if err != nil {
		return nil, err
	}
	session := assetSession{ID: catalog.NewID()}
	buckets := [][]string{}
	room := int64(0)
	for _, name := range slices.Sorted(maps.Keys(body.Manifest)) {
		file := body.Manifest[name]
		id, seen := known[file.Hash]
		file.Blob = id
		body.Manifest[name] = file
		if seen {
			continue
		}
		// Each file counts for something, so that a bucket has at most 500.
		room -= file.Size + maxAssetBucket/500
		if room < 0 {
			buckets = append(buckets, nil)
			room = maxAssetBucket - file.Size
		}
		buckets[len(buckets)-1] = append(buckets[len(buckets)-1], file.Hash)
		known[file.Hash] = ""
		session.Wanted++
	}
	if session.Index, err = a.Catalog.SaveAssetIndex(c.Ctx, body.Manifest); err != nil {
		return nil, err
	}
	token := issue(a, c.Token, uploadingAssets, assetGrantLife, session)
	if session.Wanted == 0 {
		token = issue(a, c.Token, uploadedAssets, assetGrantLife, session.Index)
	}
	return assetProgress{JWT: jwt(token), Buckets: buckets}, nil
}

func (a *api) uploadAssets(_ http.ResponseWriter, r *http.Request) (any, error) {
	ctx := r.Context()
	g, err := redeem[assetSession](a, uploadingAssets, fromJWT(r.Header.Get("Authorization")))
	if err != nil {
		return nil, err
	}
	release, err := a.uploads.Take(ctx, g.Account)
	if err != nil {
		return nil, err
	}
	defer release()
	wanted, err := a.Catalog.AssetIndex(ctx, g.Value.Index)
	if err != nil {
		return nil, err
	}
	received, err := a.receiveAssets(r, wanted)
	if err != nil {
		return nil, err
	}
	// The name counts the files, so that a listing tells whether the upload may be whole.
	text, _ := json.Marshal(received)
	if err := store.Put(ctx, a.Store, fmt.Sprint(g.Value.folder(), len(received), "-", blob.Sum(text)),
		text); err != nil {
		return nil, err
	}
	index, err := a.finishAssets(ctx, g.Value)
	if err != nil || index == "" {
		return assetProgress{}, err
	}
	token := issue(a, &catalog.Token{ID: g.Token, Account: g.Account}, uploadedAssets, assetGrantLife, index)
	return assetProgress{JWT: jwt(token)}, nil
}

// receiveAssets stores a form's files. Each field is named by the hash of a file in the index.
func (a *api) receiveAssets(r *http.Request, index *catalog.AssetIndex) (map[string]blob.ID, error) {
	hashes := map[string]bool{}
	for _, file := range index.Files {
		hashes[file.Hash] = true
	}
	r.Body = http.MaxBytesReader(nil, r.Body, 4*maxAssetSize)
	parts, err := r.MultipartReader()
	if err != nil {
		return nil, apierror.Invalid("assets are uploaded as multipart/form-data: %v", err)
	}
	var mu sync.Mutex
	received := map[string]blob.ID{}
	saves, ctx := errgroup.WithContext(r.Context())
	saves.SetLimit(8)
	for count := 0; ; count++ {
		part, err := parts.NextRawPart()
		if err == io.EOF {
			return received, saves.Wait()
		}
		if err == nil && !hashes[part.FormName()] {
			return nil, cmp.Or(saves.Wait(), unknownField(part.FormName()))
		}
		var content []byte
		source := io.Reader(part)
		if err == nil {
			if r.URL.Query().Get("base64") == "true" {
				source = base64.NewDecoder(base64.StdEncoding, part)
			}
			content, err = io.ReadAll(io.LimitReader(source, maxAssetSize+1))
		}
		if err != nil || len(content) > maxAssetSize || count == maxAssets {
			return nil, cmp.Or(saves.Wait(),
				apierror.Invalid("an asset is cut short, malformed, or over %d MiB (%v)", maxAssetSize>>20, err))
		}
		saves.Go(func() error {
			id, err := a.Catalog.SaveBlob(ctx, content)
			mu.Lock()
			defer mu.Unlock()
			received[part.FormName()] = id
			return err
		})
	}
}

// finishAssets returns the whole index, or nothing while files are missing.
func (a *api) finishAssets(ctx context.Context, session assetSession) (blob.ID, error) {
	keys, err := store.List(ctx, a.Store, session.folder())
	missing := session.Wanted
	for _, key := range keys {
		var count int
		_, _ = fmt.Sscanf(path.Base(key), "%d-", &count)
		missing -= count
	}
	if err != nil || missing > 0 {
		return "", err
	}
	received := map[string]blob.ID{}
	for _, key := range keys {
		text, _, err := a.Store.Get(ctx, key)
		if err = cmp.Or(err, json.Unmarshal(text, &received)); err != nil {
			return "", err
		}
	}
	index, err := a.Catalog.AssetIndex(ctx, session.Index)
	if err != nil {
		return "", err
	}
	for name, file := range index.Files {
		file.Blob = cmp.Or(file.Blob, received[file.Hash])
		if file.Blob == "" {
			return "", nil
		}
		index.Files[name] = file
	}
	return a.Catalog.SaveAssetIndex(ctx, index.Files)
}

// takeAssets reads an upload's "assets" and "keep_assets". The token is empty if no files came with it.
func takeAssets(fields fieldSet) (assets deploy.Assets, token string, err error) {
	var given, config fieldSet
	err = cmp.Or(
		fields.take("keep_assets", &assets.Keep),
		fields.take("assets", &given),
		given.take("jwt", &token),
		given.take("config", &config),
		given.refuseRest("assets."),
	)
	if err != nil || config == nil {
		return assets, token, err
	}
	// workerd checks the values, so they are passed on as they are.
	settings := map[string]any{}
	for _, name := range []string{"html_handling", "not_found_handling", "base_path", "run_worker_first", "_headers",
		"_redirects"} {
		var value any
		if err := config.take(name, &value); err != nil {
			return assets, token, err
		}
		if text, ok := value.(string); ok && strings.HasPrefix(name, "_") {
			if value, err = cleanRules(name, text); err != nil {
				return assets, token, err
			}
		}
		if value != nil {
			settings[strings.TrimPrefix(name, "_")] = value
		}
	}
	// That is the earlier name of run_worker_first, with the opposite meaning.
	servesDirectly := true
	if err := config.take("serve_directly", &servesDirectly); err != nil {
		return assets, token, err
	}
	if !servesDirectly && settings["run_worker_first"] == nil {
		settings["run_worker_first"] = true
	}
	redirects, _ := settings["redirects"].(string)
	assets.Config, _ = json.Marshal(settings)
	assets.Rewrites = strings.Contains(redirects, "200") || settings["base_path"] != nil
	return assets, token, config.refuseRest("assets.config.")
}

// cleanRules returns _headers or _redirects as workerd reads them. It refuses what workerd would take, and then get wrong.
func cleanRules(file, text string) (string, error) {
	text = strings.NewReplacer("\ufeff", "", "\r\n", "\n", "\r", "\n").Replace(text)
	for i, line := range strings.Split(text, "\n") {
		line = strings.TrimSpace(line)
		isHeader := file == "_headers" && !strings.HasPrefix(line, "/") && !strings.HasPrefix(line, "https://")
		switch {
		// Wrangler reads the file as UTF-8, and these are what it then makes of UTF-16 and of Windows' own encodings.
		case strings.ContainsRune(line, 0), strings.ContainsRune(line, utf8.RuneError) && !strings.HasPrefix(line, "#"):
			return "", apierror.Rejected("%s:%d is not UTF-8. Save the file as that", file, i+1)
		case strings.HasPrefix(line, "#"):
		case isHeader && strings.ContainsFunc(line, func(r rune) bool { return r > '~' || r < ' ' && r != '\t' }):
			return "", apierror.Rejected("%s:%d: a header can have only ASCII characters. Percent-encode the others in %.200q", file, i+1, line)
		}
	}
	return text, nil
}

// redeemAssets returns the index of the files that an upload's token stands for.
func (a *api) redeemAssets(c *call, token string) (blob.ID, error) {
	g, err := redeem[blob.ID](a, uploadedAssets, fromJWT(token))
	if err != nil || g.Account != c.Token.Account {
		return "", apierror.Rejected("the token for the assets is unknown, or has expired. Deploy again")
	}
	return g.Value, nil
}
