package freezer

import (
	"slices"
	"testing"
)

const smaps = `1000-3000 rw-p 00000000 00:00 0 [heap]
Anonymous:             8 kB
Swap:                  4 kB
3000-4000 r--p 00001000 08:01 77 /a program (deleted)
Anonymous:             4 kB
4000-5000 rw-s 00000000 00:01 5 /shared
Anonymous:             4 kB
5000-9000 ---p 00000000 00:00 0
Anonymous:             0 kB
Swap:                  0 kB
9000-a000 rw-p 00000000 00:00 0
Anonymous:             0 kB
Swap:                  4 kB
VmFlags: rd wr
`

func TestOnlyPrivateMappingsWithPagesOfTheirOwnAreFound(t *testing.T) {
	got, err := parseMappings(smaps)
	want := []region{
		{span{0x1000, 0x3000}, true, true},
		{span{0x3000, 0x4000}, false, false},
		{span{0x9000, 0xa000}, true, true},
	}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestAZeroPageOfAFileIsSaved(t *testing.T) {
	ofFile := region{span: span{0, pageSize}}
	anonymous := region{span: span{pageSize, 3 * pageSize}, anonymous: true}
	content := make([]byte, 3*pageSize)
	content[2*pageSize] = 1
	kept, keptContent := dropZeroPages([]region{ofFile, anonymous}, content)
	anonymous.start += pageSize
	if !slices.Equal(kept, []region{ofFile, anonymous}) || keptContent[pageSize] != 1 {
		t.Errorf("got %v", kept)
	}
}

func FuzzParseMappings(f *testing.F) {
	f.Add(smaps)
	f.Fuzz(func(t *testing.T, text string) {
		mappings, _ := parseMappings(text)
		for _, m := range mappings {
			if m.start >= m.end {
				t.Errorf("the mapping %v is empty", m)
			}
		}
	})
}
