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

	"golang.org/x/sync/errgroup"

	"github.com/hearth-workers/hearth/internal/catalog"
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

func (s assetSession) folder() string { return TempFolder + s.ID + "/" }

func (a *API) routeAssets() {
	a.route("POST "+script+"/assets-upload-session", a.beginAssets)
	a.route("POST "+userScript+"/assets-upload-session", a.beginAssets)
	a.open("POST "+account+"/workers/assets/upload", a.uploadAssets)
}

// jwt gives a grant the three parts that wrangler expects, and an expiry that it can read.
func jwt(sealed string) string {
	claims := fmt.Appendf(nil, `{"exp":%d}`, time.Now().Add(assetGrantLife).Unix())
	return "e30." + base64.RawURLEncoding.EncodeToString(claims) + "." + sealed
}

func fromJWT(token string) string { return token[strings.LastIndexByte(token, '.')+1:] }

func checkAssets(files map[string]catalog.Asset) error {
	if len(files) > maxAssets {
		return invalid("there are %d assets; the limit is %d", len(files), maxAssets)
	}
	for name, file := range files {
		inner, rooted := strings.CutPrefix(name, "/")
		tooLong := len(name) > 2048 || slices.ContainsFunc(strings.Split(inner, "/"), func(part string) bool { return len(part) > 255 })
		switch {
		case !rooted || !fs.ValidPath(inner) || inner == "." || tooLong || strings.ContainsRune(name, 0):
			return invalid("the asset %.300q must be a file's path that begins with /", name)
		case file.Size < 0 || file.Size > maxAssetSize:
			return invalid("the asset %q is %.1f MiB; the limit is %d MiB. Move it to R2", name, mebibytes(file.Size), maxAssetSize>>20)
		case file.Hash == "" || len(file.Hash) > 128:
			return invalid("the asset %q needs a hash of up to 128 characters", name)
		}
		for folder := path.Dir(name); folder != "/"; folder = path.Dir(folder) {
			if _, clash := files[folder]; clash {
				return invalid("the asset %q is both a file and a folder", folder)
			}
		}
	}
	return nil
}

// knownAssets returns the blobs of the Worker's latest version, by the hashes that they came with.
func (a *API) knownAssets(c *call) (map[string]blob.ID, error) {
	known := map[string]blob.ID{}
	w := c.snapshot.Workers.Get(string(c.key()))
	if w == nil {
		return known, nil
	}
	m, err := a.latest(c, w)
	if err != nil || m.Assets == nil {
		return known, err
	}
	index, err := a.Catalog.AssetIndex(c.ctx, m.Assets.Index)
	for _, file := range index.Files {
		known[file.Hash] = file.Blob
	}
	return known, err
}

func (a *API) beginAssets(c *call) (any, error) {
	var body struct{ Manifest map[string]catalog.Asset }
	if err := readJSONUpTo(c.Body, maxAssetList, "the list of assets", &body); err != nil {
		return nil, err
	} else if err := checkAssets(body.Manifest); err != nil {
		return nil, err
	}
	known, err := a.knownAssets(c)
	if err != nil {
		return nil, err
	}
	session, buckets, room := assetSession{ID: catalog.NewID()}, [][]string{}, int64(0)
	for _, name := range slices.Sorted(maps.Keys(body.Manifest)) {
		file := body.Manifest[name]
		id, seen := known[file.Hash]
		file.Blob = id
		if body.Manifest[name] = file; seen {
			continue
		}
		// Each file counts for something, so that a bucket has at most 500.
		if room -= file.Size + maxAssetBucket/500; room < 0 {
			buckets, room = append(buckets, nil), maxAssetBucket-file.Size
		}
		buckets[len(buckets)-1], known[file.Hash] = append(buckets[len(buckets)-1], file.Hash), ""
		session.Wanted++
	}
	if session.Index, err = a.Catalog.SaveAssetIndex(c.ctx, body.Manifest); session.Wanted == 0 {
		return object{"jwt": jwt(issue(a, c.token, uploadedAssets, assetGrantLife, session.Index)), "buckets": buckets}, err
	}
	return object{"jwt": jwt(issue(a, c.token, uploadingAssets, assetGrantLife, session)), "buckets": buckets}, err
}

func (a *API) uploadAssets(_ http.ResponseWriter, r *http.Request) (any, error) {
	ctx := r.Context()
	g, err := redeem[assetSession](a, uploadingAssets, fromJWT(r.Header.Get("Authorization")))
	if err != nil {
		return nil, err
	}
	release, err := a.uploadSlot(ctx, g.Account)
	if err != nil {
		return nil, err
	}
	defer release()
	received, err := a.receiveAssets(r)
	if err != nil {
		return nil, err
	}
	// The name counts the files, so that a listing tells whether the upload may be whole.
	text, _ := json.Marshal(received)
	if err := store.Put(ctx, a.Store, fmt.Sprint(g.Value.folder(), len(received), "-", blob.Sum(text)), text); err != nil {
		return nil, err
	}
	index, err := a.finishAssets(ctx, g.Value)
	if err != nil || index == "" {
		return object{}, err
	}
	return object{"jwt": jwt(issue(a, &catalog.Token{ID: g.Token, Account: g.Account}, uploadedAssets, assetGrantLife, index))}, nil
}

func (a *API) receiveAssets(r *http.Request) (map[string]blob.ID, error) {
	r.Body = http.MaxBytesReader(nil, r.Body, 4*maxAssetSize)
	parts, err := r.MultipartReader()
	if err != nil {
		return nil, invalid("assets are uploaded as multipart/form-data: %v", err)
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
		var content []byte
		if source := io.Reader(part); err == nil {
			if r.URL.Query().Get("base64") == "true" {
				source = base64.NewDecoder(base64.StdEncoding, part)
			}
			content, err = io.ReadAll(io.LimitReader(source, maxAssetSize+1))
		}
		if err != nil || len(content) > maxAssetSize || count == maxAssets {
			return nil, cmp.Or(saves.Wait(), invalid("an asset is cut short, malformed, or over %d MiB (%v)", maxAssetSize>>20, err))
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
func (a *API) finishAssets(ctx context.Context, session assetSession) (blob.ID, error) {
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
		if file.Blob = cmp.Or(file.Blob, received[file.Hash]); file.Blob == "" {
			return "", nil
		}
		index.Files[name] = file
	}
	return a.Catalog.SaveAssetIndex(ctx, index.Files)
}

// assetsDraft is an upload's "assets" and "keep_assets".
type assetsDraft struct {
	token  string
	config object // nil if none was given
	keep   bool
}

func takeAssets(fields fieldSet) (d assetsDraft, err error) {
	var given, config fieldSet
	err = cmp.Or(fields.take("keep_assets", &d.keep), fields.take("assets", &given), given.take("jwt", &d.token), given.take("config", &config), given.refuseRest("assets."))
	if config != nil {
		d.config = object{}
	}
	for _, name := range []string{"html_handling", "not_found_handling", "base_path", "run_worker_first", "_headers", "_redirects"} {
		var value any
		if err = cmp.Or(err, config.take(name, &value)); value != nil {
			if text, ok := value.(string); ok {
				value = strings.TrimPrefix(text, "\ufeff")
			}
			d.config[strings.TrimPrefix(name, "_")] = value
		}
	}
	return d, cmp.Or(err, config.refuseRest("assets.config."))
}

func (a *API) planAssets(c *call, d assetsDraft, latest *catalog.Manifest, alone bool) (*catalog.Assets, error) {
	assets := &catalog.Assets{Config: json.RawMessage("{}")}
	switch {
	case d.token != "":
		g, err := redeem[blob.ID](a, uploadedAssets, fromJWT(d.token))
		if err != nil || g.Account != c.token.Account {
			return nil, rejected("the token for the assets is unknown, or has expired. Deploy again")
		}
		assets.Index = g.Value
	case d.keep && latest.Assets != nil:
		*assets = *latest.Assets
	case alone:
		return nil, rejected("the upload has neither code nor assets")
	default:
		return nil, nil
	}
	if assets.Alone = alone; d.config != nil {
		redirects, _ := d.config["redirects"].(string)
		assets.Config, _ = json.Marshal(d.config)
		assets.Rewrites = strings.Contains(redirects, "200") || d.config["base_path"] != nil
	}
	return assets, nil
}
