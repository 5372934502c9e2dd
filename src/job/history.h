/*
 * history.h
 *		The rows of rivet.history, which users read through rivet.runs.  Callers hold the job's
 *lock.
 */
#ifndef RIVET_HISTORY_H
#define RIVET_HISTORY_H

#include "base/compat.h"

#define HISTORY_CRASH_MESSAGE "the run was cut off by a crash of its worker or of the server"

extern void history_define_settings(void);

/* The message, detail, hint and context, as the history keeps them. */
extern char *history_error_text(const ErrorData *error);

/* Whether the run has recorded no end of its own by now, and if so, its job's owner.  Needs no
 * lock. */
extern bool history_has_no_end(const char *job, int64 number, Oid *owner);

/* Records a new run, makes it the current one, and returns its number. */
extern int64 history_begin(const char *job, const char *run_id);

extern void history_note_table_rows(const char *table, int64 rows);
extern void history_note_table_failure(const char *table, const ErrorData *error);
extern void history_note_secondary_failure(const char *target, const ErrorData *error);
extern bool history_has_secondary_failure(void);

/* For a continuous run: forgets what only its earlier rounds need show. */
extern void history_begin_round(void);

/* Records the end, or with "running" the progress, with run_totals.  `error` may be NULL. */
extern void history_end(const char *job, int64 number, const char *status, int64 duration,
						const ErrorData *error);

/* Raises the error that a row holds, cutting `text` up to do so. */
pg_noreturn extern void history_raise(const char *sqlstate, char *text);

/* Whether history_end() could go on without waiting for a lock. */
extern bool history_is_writable(void);

#endif
