/*
 * statement.c
 *		Running the sink's SQL, and surviving errors that the data caused.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/spi.h"
#include "storage/proc.h"
#include "utils/guc.h"

#include "base/attempt.h"
#include "net/loop.h"
#include "postgres/statement.h"

/* Autovacuum gives way only to a request that has waited for deadlock_timeout. */
#define LOCK_TRY "200ms"
#define LOCK_DEADLOCK_CHECK "50ms"
#define LOCK_PAUSE_MS 800
#define LOCK_PATIENCE_MS 60000

typedef struct Statement
{
	const char *sql;
	EphemeralNamedRelation rows;
} Statement;

/* These keep the worker's private memory under 64 MB, however the server is tuned. */
static const char *const bounded_settings[][2] = {
	{"work_mem", "8MB"},
	{"hash_mem_multiplier", "1"},
	{"maintenance_work_mem", "24MB"},
	{"max_parallel_maintenance_workers", "0"},
	{"max_parallel_workers_per_gather", "0"},
};

uint64
statement_run(const char *sql, EphemeralNamedRelation rows)
{
	int nest_level = NewGUCNestLevel();
	uint64 processed;
	int result;

	for (size_t i = 0; i < lengthof(bounded_settings); i++)
		set_config_option(bounded_settings[i][0], bounded_settings[i][1], PGC_USERSET,
						  PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);

	SPI_connect();
	if (rows != NULL)
		SPI_register_relation(rows);
	result = SPI_execute(sql, false, 0);
	if (result < 0)
		elog(ERROR, "could not run \"%s\": %s", sql, SPI_result_code_string(result));
	processed = SPI_processed;
	SPI_finish();

	AtEOXact_GUC(true, nest_level);
	return processed;
}

static bool
is_caused_by_data(int sqlstate)
{
	switch (ERRCODE_TO_CATEGORY(sqlstate))
	{
		case ERRCODE_DATA_EXCEPTION:
		case ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION:
		case ERRCODE_WITH_CHECK_OPTION_VIOLATION:
		case ERRCODE_PROGRAM_LIMIT_EXCEEDED:
		case ERRCODE_PLPGSQL_ERROR:
			return true;
		default:
			/* Row security refuses a row with this code. */
			return sqlstate == ERRCODE_INSUFFICIENT_PRIVILEGE;
	}
}

ErrorData *
statement_catch(MemoryContext context)
{
	ErrorData *error;

	MemoryContextSwitchTo(context);
	error = CopyErrorData();
	if (!is_caused_by_data(error->sqlerrcode))
		PG_RE_THROW();
	FlushErrorState();
	return error;
}

ErrorData *
statement_try_call(void (*call)(void *), void *argument)
{
	ErrorData *error = attempt_call(call, argument);

	if (error != NULL && !is_caused_by_data(error->sqlerrcode))
		ReThrowError(error);
	return error;
}

static void
run_statement(void *argument)
{
	Statement *statement = argument;

	statement_run(statement->sql, statement->rows);
}

ErrorData *
statement_try(const char *sql, EphemeralNamedRelation rows)
{
	Statement statement = {sql, rows};

	return statement_try_call(run_statement, &statement);
}

static void
run_impatiently(void *sql)
{
	int nest_level = NewGUCNestLevel();

	set_config_option("lock_timeout", LOCK_TRY, PGC_SUSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0,
					  false);
	set_config_option("deadlock_timeout", LOCK_DEADLOCK_CHECK, PGC_SUSET, PGC_S_SESSION,
					  GUC_ACTION_SAVE, true, 0, false);
	statement_run(sql, NULL);
	AtEOXact_GUC(true, nest_level);
}

ErrorData *
statement_try_exclusive(const char *sql)
{
	int64 deadline = loop_now() + (LockTimeout > 0 ? LockTimeout : LOCK_PATIENCE_MS);

	for (;;)
	{
		ErrorData *error = attempt_call(run_impatiently, unconstify(char *, sql));

		if (error == NULL || error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE ||
			loop_now() >= deadline)
			return error;
		loop_sleep(LOCK_PAUSE_MS);
	}
}
