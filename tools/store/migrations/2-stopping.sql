-- Why the thread's latest hold is to end soon: 'cancel' if somebody has asked that, 'erase' for a deletion, or ''.
ALTER TABLE toolrig_threads ADD COLUMN ending TEXT NOT NULL DEFAULT '';
CREATE INDEX toolrig_threads_cancelled ON toolrig_threads (holder) WHERE ending = 'cancel';
