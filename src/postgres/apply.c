/*
 * apply.c
 *		Applying staged rows to the target.
 *
 * Deletes come first and inserts last, so that a value of a unique column can pass from one row to
 * another.
 */
#include "postgres.h"

#include "postgres/apply.h"
#include "postgres/change_sql.h"
#include "postgres/heap_writer.h"
#include "postgres/refusals.h"
#include "postgres/sift.h"
#include "postgres/statement.h"

/* A statement keeps its AFTER triggers' events in memory, some 20 bytes for each row. */
#define MAX_TRIGGERING_ROWS 250000

/*
 * Raises the error that the statement gave for these rows.  To name the row, it halves them until
 * one is left, keeping the halves that succeed, since a row may conflict only with an earlier one.
 */
static void
blame_statement(const Target *target, const char *sql, Stage *rows, ErrorData *error)
{
	Stage *suspects = rows;

	stage_rewind(suspects);
	while (stage_count(suspects) > 1)
	{
		int64 half = (stage_count(suspects) + 1) / 2;
		Stage *part = NULL;
		ErrorData *part_error = NULL;

		for (int i = 0; i < 2 && part_error == NULL; i++)
		{
			if (part != NULL)
				stage_free(part);
			part = stage_take(suspects, half);
			part_error = statement_try(sql, stage_relation(part));
		}
		if (part_error == NULL || part_error->sqlerrcode != error->sqlerrcode)
			ReThrowError(error);

		stage_free(suspects);
		suspects = part;
		error = part_error;
		stage_rewind(suspects);
	}
	target_blame_row(target, stage_next(suspects), error);
}

static bool
is_conflict(const ErrorData *error)
{
	return error->sqlerrcode == ERRCODE_UNIQUE_VIOLATION ||
		   error->sqlerrcode == ERRCODE_EXCLUSION_VIOLATION;
}

typedef struct Statements
{
	const char *sql;
	const char *on_conflict; /* if not NULL, tried when `sql` breaks a unique constraint */
} Statements;

static ErrorData *
try_statements(const void *argument, Stage *rows)
{
	const Statements *statements = argument;
	ErrorData *error = statement_try(statements->sql, stage_relation(rows));

	if (error != NULL && statements->on_conflict != NULL && is_conflict(error) &&
		statement_try(statements->on_conflict, stage_relation(rows)) == NULL)
		return NULL;
	return error;
}

static void
run_whole(const Target *target, const char *sql, const char *on_conflict, Stage *rows)
{
	Statements statements = {sql, on_conflict};
	ErrorData *error = try_statements(&statements, rows);

	if (error == NULL)
		return;

	/* Apart from the others, a row may lack the one that it refers to. */
	if (target->refers_to_self)
		ReThrowError(error);
	if (target->letters != NULL)
		refusals_sift(target, rows, error, try_statements, &statements);
	else
		blame_statement(target, sql, rows, error);
}

static void
run_in_parts(const Target *target, const char *sql, const char *on_conflict, Stage *rows)
{
	int64 count = stage_count(rows);

	if (count == 0)
		return;
	if (count <= MAX_TRIGGERING_ROWS || !target->has_triggers || target->refers_to_self)
	{
		run_whole(target, sql, on_conflict, rows);
		return;
	}

	stage_rewind(rows);
	for (int64 done = 0; done < count; done += MAX_TRIGGERING_ROWS)
	{
		Stage *part = stage_take(rows, MAX_TRIGGERING_ROWS);

		run_whole(target, sql, on_conflict, part);
		stage_free(part);
	}
}

typedef struct Insertion
{
	const Target *target;
	Stage *rows;
} Insertion;

static void
write_to_heap(void *argument)
{
	const Insertion *insertion = argument;
	HeapWriter *writer = heap_writer_begin(insertion->target, false);
	const Row *row;

	stage_rewind(insertion->rows);
	while ((row = stage_next(insertion->rows)) != NULL)
		heap_writer_put(writer, row);
	heap_writer_end(writer);
}

static ErrorData *
try_heap(const void *target, Stage *rows)
{
	return statement_try_call(write_to_heap, &(Insertion){target, rows});
}

void
apply_insert(const Target *target, Stage *rows)
{
	ErrorData *error;

	if (!target->is_plain || stage_count(rows) == 0)
		run_in_parts(target, change_sql_insert(target, NIL), NULL, rows);
	else if (target->letters == NULL)
		write_to_heap(&(Insertion){target, rows});
	else if ((error = try_heap(target, rows)) != NULL)
		refusals_sift(target, rows, error, try_heap, target);
}

void
apply_rewrite(const Target *target, Stage *rows)
{
	statement_run(change_sql_delete(target, NIL), NULL);
	apply_insert(target, rows);
}

/* UPDATE checks uniqueness row by row, and so fails where two rows swap their values. */
static void
update_changed(const Target *target, Stage *rows, List *shapes)
{
	ListCell *cell;

	foreach(cell, shapes)
	{
		char *update = change_sql_update(target, lfirst(cell));

		if (update != NULL)
			run_in_parts(target, update,
						 target->may_reinsert ? change_sql_reinsert(target, lfirst(cell)) : NULL,
						 rows);
	}
}

/* A row may refer to one that is yet to be inserted, or stop referring to one that is deleted. */
static void
apply_at_once(const Target *target, Stage *rows, List *shapes, bool prune)
{
	List *statements = prune ? list_make1(change_sql_delete(target, shapes)) : NIL;
	ListCell *cell;

	foreach(cell, shapes)
	{
		char *update = change_sql_update(target, lfirst(cell));

		if (update != NULL)
			statements = lappend(statements, update);
	}
	statements = lappend(statements, change_sql_insert(target, shapes));
	statement_run(change_sql_combine(statements), stage_relation(rows));
}

void
apply_prune(const Target *target, Stage *rows, List *shapes)
{
	statement_run(change_sql_delete(target, shapes), stage_relation(rows));
}

/* Returns false if the rows have yet to be updated and inserted. */
static bool
apply_sifted(const Target *target, Stage *rows, List *shapes, bool prune)
{
	Stage *changed = stage_create(target->schema);
	Stage *missing = stage_create(target->schema);
	bool is_sifted = sift_rows(target, rows, changed, missing);

	/* Counting is far cheaper than the join that finds the rows to delete. */
	if (prune &&
		(!is_sifted || target_has_more_rows(target, stage_count(rows) - stage_count(missing))))
	{
		apply_prune(target, rows, shapes);

		/* Triggers may have changed other rows. */
		if (is_sifted && target->has_triggers)
			is_sifted = sift_rows(target, rows, changed, missing);
	}

	if (is_sifted)
		update_changed(target, changed, shapes);
	stage_free(changed);
	if (is_sifted)
		apply_insert(target, missing);
	stage_free(missing);
	return is_sifted;
}

void
apply_by_key(const Target *target, Stage *rows, List *shapes, bool prune)
{
	if (target->refers_to_self)
		apply_at_once(target, rows, shapes, prune);
	else if (!apply_sifted(target, rows, shapes, prune))
	{
		update_changed(target, rows, shapes);
		run_in_parts(target, change_sql_insert(target, shapes), NULL, rows);
	}
}

void
apply_delete(const Target *target, Stage *rows, List *shapes)
{
	ListCell *cell;

	foreach(cell, shapes)
		run_in_parts(target, change_sql_delete_matched(target, lfirst(cell)), NULL, rows);
}
