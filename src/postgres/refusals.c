/*
 * refusals.c
 *		Applying staged rows so that those which the target refuses become dead letters.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "postgres/refusals.h"
#include "row/show.h"

/* A failed attempt leaves its rows for vacuum, so a large stage is cut into parts, not halves. */
#define MAX_PART_ROWS 4096

typedef struct Sifter
{
	const Target *target;
	RowsAttempt attempt;
	const void *argument;
} Sifter;

/* Missing rights, and a NOT NULL column that the job does not write, are no row's fault. */
static void
require_fault_of_row(const Target *target, ErrorData *error)
{
	if (error->sqlerrcode == ERRCODE_INSUFFICIENT_PRIVILEGE ||
		(error->sqlerrcode == ERRCODE_NOT_NULL_VIOLATION && error->column_name != NULL &&
		 error->table_name != NULL && row_find_column(target->schema, error->column_name) < 0))
		ReThrowError(error);
}

static void
refuse(const Target *target, const Row *row, const ErrorData *error)
{
	ValueFault fault = {
		error->sqlerrcode,
		psprintf("The target refused it: %s.%s%s", error->message, error->detail ? "  " : "",
				 error->detail ? error->detail : ""),
		error->hint != NULL ? error->hint : TARGET_ROW_REMEDY,
	};

	letters_refuse(target->letters, stage_ticket(row), error->column_name, &fault,
				   show_row(target->schema, row, error->column_name));
}

static void
sift(const Sifter *sifter, Stage *rows, ErrorData *error)
{
	int64 count = stage_count(rows);
	int64 size = Min((count + 1) / 2, MAX_PART_ROWS);
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "rivet refusals", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);

	require_fault_of_row(sifter->target, error);
	stage_rewind(rows);
	if (count == 1)
		refuse(sifter->target, stage_next(rows), error);
	for (int64 done = 0; count > 1 && done < count; done += size)
	{
		Stage *part = stage_take(rows, size);

		error = sifter->attempt(sifter->argument, part);
		if (error != NULL)
			sift(sifter, part, error);
		stage_free(part);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}

void
refusals_sift(const Target *target, Stage *rows, ErrorData *error, RowsAttempt attempt,
			  const void *argument)
{
	Stage *none = stage_create(target->schema);

	/* A trigger for each statement can fail whatever the rows. */
	if (attempt(argument, none) != NULL)
		ReThrowError(error);
	stage_free(none);
	sift(&(Sifter){target, attempt, argument}, rows, error);
}
