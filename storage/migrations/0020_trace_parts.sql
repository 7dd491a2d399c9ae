-- 1: the row is full, and later spans go to a row whose trace_id is the trace's with a suffix.
ALTER TABLE traces ADD COLUMN is_continued INTEGER NOT NULL DEFAULT 0;
