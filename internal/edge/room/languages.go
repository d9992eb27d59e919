package room

import (
	_ "embed"
	"encoding/json"
	"fmt"

	"golang.org/x/text/feature/plural"
	bcp47 "golang.org/x/text/language"
)

// language has the default page's words.
type language struct {
	// Name is a value of default_template_language.
	Name string
	// Minutes and Hours have a format for each of the language's plural forms.
	Minutes, Hours plurals
	// Sum joins hours and minutes, and Range two durations.
	Sum, Range string
	Text       map[string]string

	tag bcp47.Tag
}

type plurals struct{ One, Few, Other string }

//go:embed languages.json
var languagesText []byte

// languages begins with English.
var languages, languageMatcher = func() (all []*language, _ bcp47.Matcher) {
	if err := json.Unmarshal(languagesText, &all); err != nil {
		panic(err)
	}
	var tags []bcp47.Tag
	for _, l := range all {
		l.tag = bcp47.MustParse(l.Name)
		tags = append(tags, l.tag)
	}
	return all, bcp47.NewMatcher(tags)
}()

func languageNames() (names []string) {
	for _, l := range languages {
		names = append(names, l.Name)
	}
	return names
}

// languageNamed returns English for a name that it does not know.
func languageNamed(name string) *language {
	for _, l := range languages {
		if l.Name == name {
			return l
		}
	}
	return languages[0]
}

// maxAcceptLanguage is far above what a browser sends. Reading the header takes time, and a crowd sends many.
const maxAcceptLanguage = 256

// languageFor returns the language that a visitor prefers, or else the room's.
func languageFor(acceptLanguage string, otherwise *language) *language {
	if len(acceptLanguage) > maxAcceptLanguage {
		return otherwise
	}
	wanted, _, _ := bcp47.ParseAcceptLanguage(acceptLanguage)
	for _, tag := range wanted {
		// The matcher also offers a language that is only spoken nearby, or English.
		_, index, confidence := languageMatcher.Match(tag)
		wantedBase, _ := tag.Base()
		offeredBase, _ := languages[index].tag.Base()
		if confidence != bcp47.No && wantedBase == offeredBase {
			return languages[index]
		}
	}
	return otherwise
}

func (l *language) count(n int, forms plurals) string {
	format := forms.Other
	switch form := plural.Cardinal.MatchPlural(l.tag, n, 0, 0, 0, 0); {
	case form == plural.One && forms.One != "":
		format = forms.One
	case form == plural.Few && forms.Few != "":
		format = forms.Few
	}
	return fmt.Sprintf(format, n)
}

// duration puts so many minutes in words.
func (l *language) duration(total int) string {
	switch {
	case total < 60:
		return l.count(total, l.Minutes)
	case total%60 == 0:
		return l.count(total/60, l.Hours)
	}
	return fmt.Sprintf(l.Sum, l.count(total/60, l.Hours), l.count(total%60, l.Minutes))
}
