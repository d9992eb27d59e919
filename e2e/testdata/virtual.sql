-- One of each kind of virtual table that D1 has. Rowids have gaps, as an import could lose those.
CREATE VIRTUAL TABLE notes USING fts5(title, body UNINDEXED, tokenize = 'porter', prefix = '2 3');
INSERT INTO notes (rowid, title, body) VALUES (7, 'Running', 'it''s'), (12, 'Walking home', NULL);
INSERT INTO notes (notes, rank) VALUES ('rank', 'bm25(2.0)');
CREATE VIRTUAL TABLE a_vocabulary USING fts5vocab(notes, row);

CREATE TABLE entries (id INTEGER PRIMARY KEY AUTOINCREMENT, text);
CREATE VIRTUAL TABLE posts USING fts5(text, content = entries, content_rowid = id);
CREATE TRIGGER indexing AFTER INSERT ON entries BEGIN INSERT INTO posts (rowid, text) VALUES (new.id, new.text); END;
INSERT INTO entries VALUES (5, 'green tea'), (9, 'black tea');

CREATE VIRTUAL TABLE "empty places" USING rtree(id, low, high);
CREATE VIRTUAL TABLE places USING rtree(id, west, east, south, north, +name TEXT, +photo);
CREATE VIRTUAL TABLE spans USING rtree_i32(id, first, last);
-- So many make trees of three levels, whose branches have the same numbers as rows.
WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3000)
INSERT INTO places SELECT i, i * 0.37 - 500, i * 0.37 - 499.9, i % 97 / 7.0, 1e6 + i, 'place ' || i, CAST(i AS BLOB) FROM n;
INSERT INTO spans SELECT -id, id - 1500, id * 700000 FROM places;
ANALYZE;
