/*
 * statement.h
 *		Running the sink's SQL, and surviving errors that the data caused.
 */
#ifndef RIVET_POSTGRES_STATEMENT_H
#define RIVET_POSTGRES_STATEMENT_H

#include "utils/queryenvironment.h"

/* Runs with bounded memory and a new snapshot, and returns the row count.  `rows` may be NULL. */
extern uint64 statement_run(const char *sql, EphemeralNamedRelation rows);

/* Each runs in a subtransaction, and returns NULL or what statement_catch() gives. */
extern ErrorData *statement_try(const char *sql, EphemeralNamedRelation rows);
extern ErrorData *statement_try_call(void (*call)(void *), void *argument);

/*
 * For a statement that needs a table to itself.  Other sessions queue behind a request for such a
 * lock, so it asks briefly and again, for lock_timeout or else a minute.  Returns any error.
 */
extern ErrorData *statement_try_exclusive(const char *sql);

/*
 * For PG_CATCH: copies the error into `context` if a row's values can have caused it, and raises
 * any other again.  Outside a subtransaction, the caller must go on to raise an error.
 */
extern ErrorData *statement_catch(MemoryContext context);

#endif
