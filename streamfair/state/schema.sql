-- The tables of a state file. docs/state-format.md explains them.
CREATE TABLE salt (salt BLOB);
INSERT INTO salt VALUES (randomblob(16));

CREATE TABLE checkpoint (part INTEGER, page INTEGER, data BLOB, PRIMARY KEY (part, page));

CREATE TABLE join_layouts (number INTEGER PRIMARY KEY, fields TEXT);
CREATE TABLE join_blocks (
    number INTEGER PRIMARY KEY, layout INTEGER, checksum INTEGER, records BLOB, texts BLOB, padding BLOB
);
CREATE TABLE join_superseded (number INTEGER PRIMARY KEY, checksum INTEGER, bits BLOB);
CREATE TABLE people (key BLOB PRIMARY KEY, body BLOB) WITHOUT ROWID;
CREATE TABLE forgotten (key BLOB PRIMARY KEY, erased INTEGER) WITHOUT ROWID;
CREATE INDEX to_erase ON forgotten (erased) WHERE erased IS NULL;

-- It gains a column for each column of the table of counts when a service opens it.
CREATE TABLE counts (
    day INTEGER, model TEXT, slice TEXT, attribute TEXT, name TEXT,
    PRIMARY KEY (day, model, slice, attribute, name)
) WITHOUT ROWID;
CREATE TABLE scores (
    day INTEGER, slice TEXT, attribute TEXT, name TEXT, size INTEGER, data BLOB, thinned INTEGER DEFAULT 0
);
CREATE INDEX scores_by_group ON scores (day, slice, attribute, name);
CREATE INDEX scores_to_thin ON scores (day) WHERE thinned = 0;
CREATE TABLE tallies (day INTEGER, name TEXT, n INTEGER, PRIMARY KEY (day, name)) WITHOUT ROWID;
CREATE TABLE journal (day INTEGER, kind TEXT, body TEXT);
