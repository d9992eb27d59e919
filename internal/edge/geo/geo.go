// Package geo says where an address is and whose network it is in, from databases in MaxMind's format.
package geo

import (
	"cmp"
	"fmt"
	"io"
	"net/netip"
	"os"
	"strconv"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/oschwald/maxminddb-golang/v2"
)

// Place has the names of request.cf.
type Place struct {
	Country   string `json:"country"`
	Continent string `json:"continent"`
	// IsEUCountry is "1" or absent.
	IsEUCountry    string `json:"isEUCountry,omitempty"`
	Region         string `json:"region"`
	RegionCode     string `json:"regionCode"`
	City           string `json:"city"`
	PostalCode     string `json:"postalCode"`
	MetroCode      string `json:"metroCode,omitempty"`
	Latitude       string `json:"latitude"`
	Longitude      string `json:"longitude"`
	Timezone       string `json:"timezone"`
	ASN            uint32 `json:"asn"`
	ASOrganization string `json:"asOrganization"`
}

// unknownCode is Cloudflare's for a country that it cannot tell.
const unknownCode = "XX"

// unknown has values that a Worker can still parse as a number or give to Intl as a time zone.
var unknown = new(record).place()

// record is the layout of MaxMind's Country, City and ASN databases, which DB-IP's share.
type record struct {
	Country struct {
		Code string `maxminddb:"iso_code"`
		InEU bool   `maxminddb:"is_in_european_union"`
	} `maxminddb:"country"`
	Continent struct {
		Code string `maxminddb:"code"`
	} `maxminddb:"continent"`
	Subdivisions []struct {
		Code  string `maxminddb:"iso_code"`
		Names names  `maxminddb:"names"`
	} `maxminddb:"subdivisions"`
	City struct {
		Names names `maxminddb:"names"`
	} `maxminddb:"city"`
	Postal struct {
		Code string `maxminddb:"code"`
	} `maxminddb:"postal"`
	Location struct {
		Latitude  float64 `maxminddb:"latitude"`
		Longitude float64 `maxminddb:"longitude"`
		MetroCode int     `maxminddb:"metro_code"`
		Timezone  string  `maxminddb:"time_zone"`
	} `maxminddb:"location"`
	ASN            uint32 `maxminddb:"autonomous_system_number"`
	ASOrganization string `maxminddb:"autonomous_system_organization"`
}

type names struct {
	English string `maxminddb:"en"`
}

func (r *record) place() *Place {
	p := &Place{
		Country:        cmp.Or(r.Country.Code, unknownCode),
		Continent:      cmp.Or(r.Continent.Code, unknownCode),
		City:           r.City.Names.English,
		PostalCode:     r.Postal.Code,
		Latitude:       strconv.FormatFloat(r.Location.Latitude, 'f', 5, 64),
		Longitude:      strconv.FormatFloat(r.Location.Longitude, 'f', 5, 64),
		Timezone:       cmp.Or(r.Location.Timezone, "UTC"),
		ASN:            r.ASN,
		ASOrganization: r.ASOrganization,
	}
	if r.Country.InEU {
		p.IsEUCountry = "1"
	}
	if r.Location.MetroCode != 0 {
		p.MetroCode = strconv.Itoa(r.Location.MetroCode)
	}
	if len(r.Subdivisions) > 0 {
		p.Region = r.Subdivisions[0].Names.English
		p.RegionCode = r.Subdivisions[0].Code
	}
	return p
}

// keptPlaces is how many addresses' places are remembered.
const keptPlaces = 8192

// Databases are those that the operator named. There may be none.
type Databases struct {
	readers []*maxminddb.Reader
	places  *lru.Cache[string, *Place]
}

// Open reads the files. Where two have a field, the later one counts. scratch is a folder for copies of them.
func Open(paths []string, scratch string) (*Databases, error) {
	d := new(Databases)
	d.places, _ = lru.New[string, *Place](keptPlaces)
	for _, path := range paths {
		reader, err := openCopy(path, scratch)
		if err != nil {
			return nil, fmt.Errorf("%s: %w. Give an unpacked .mmdb file, such as GeoLite2-City.mmdb", path, err)
		}
		d.readers = append(d.readers, reader)
	}
	return d, nil
}

// openCopy maps a copy into memory. Mapping the file itself would crash the node when an update overwrites it.
func openCopy(path, scratch string) (*maxminddb.Reader, error) {
	original, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer original.Close()
	copied, err := os.CreateTemp(scratch, "geoip-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.Remove(copied.Name()) }()
	defer copied.Close()
	if _, err := io.Copy(copied, original); err != nil {
		return nil, err
	}
	return maxminddb.Open(copied.Name())
}

// Find never fails: what it cannot tell is unknown. Nothing may change the result.
func (d *Databases) Find(address string) *Place {
	if len(d.readers) == 0 {
		return unknown
	}
	if place, found := d.places.Get(address); found {
		return place
	}
	ip, err := netip.ParseAddr(address)
	if err != nil {
		return unknown
	}
	var found record
	for _, reader := range d.readers {
		// A file of another layout gives what it can.
		_ = reader.Lookup(ip.Unmap()).Decode(&found)
	}
	place := found.place()
	d.places.Add(address, place)
	return place
}
