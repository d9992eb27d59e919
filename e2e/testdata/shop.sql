-- A database with one of everything that a dump could lose. A child table comes before its parent.
CREATE TABLE orders (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  customer TEXT NOT NULL REFERENCES customers (email) ON DELETE CASCADE,
  cents INTEGER,
  doubled INTEGER GENERATED ALWAYS AS (cents * 2) VIRTUAL
);
CREATE TABLE customers (id INTEGER PRIMARY KEY, email TEXT); -- and a comment; with a semicolon
CREATE UNIQUE INDEX by_email ON customers (email);
CREATE INDEX by_cents ON orders (cents) WHERE cents > 0;
CREATE TABLE "odd ""name" ("select" PRIMARY KEY, value) WITHOUT ROWID;
CREATE TABLE history (line TEXT);
CREATE TRIGGER note AFTER INSERT ON orders BEGIN
  INSERT INTO history VALUES (CASE WHEN new.cents > 100 THEN 'large; order' ELSE 'small' END);
END;
CREATE VIEW totals AS SELECT customer, sum(cents) AS cents FROM orders GROUP BY customer;
CREATE VIRTUAL TABLE notes USING fts5(title, body, tokenize = 'porter');
CREATE VIRTUAL TABLE emails USING fts5(email, content = 'customers', content_rowid = 'id');

INSERT INTO customers VALUES (1, 'ann@example.com'), (9007199254740993, 'bo@example.com');
INSERT INTO emails (emails) VALUES ('rebuild');
INSERT INTO orders (customer, cents) VALUES ('ann@example.com', 50), ('bo@example.com', 700), ('bo@example.com', 1);
DELETE FROM orders WHERE cents = 1;
INSERT INTO notes (rowid, title, body) VALUES (7, 'Running', 'the runner''s shoes'), (9, '茶', 'tea');
INSERT INTO "odd ""name" VALUES
  ('largest', 9223372036854775807),
  ('least', -9223372036854775808),
  ('whole real', 1.0),
  ('tenth', 0.1),
  ('tiny', 4.9e-324),
  ('infinite', 9e999),
  ('digits', '0123'),
  ('null', NULL),
  ('empty text', ''),
  ('empty blob', X''),
  ('blob', X'00ff27'),
  ('long blob', CAST(hex(zeroblob(150000)) AS BLOB)),
  ('long text', replace(hex(zeroblob(100000)), '00', 'é''')),
  ('lines', 'one' || char(10) || 'two' || char(13, 10) || '-- \n; 🎉' || char(9));
