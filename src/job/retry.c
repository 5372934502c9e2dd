/*
 * retry.c
 *		Sending the keys of dead letters again, with the rows that the source has for them now.
 *
 * A retry is an ordinary run with a second read, for the keys that the first did not bring.  Its
 * rows are ordered after the first's and before any later run's, and commit with the first's.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "job/retry.h"

/* Past the sequence number of any change at the same position. */
#define FIRST_SEQ (INT64CONST(1) << 62)

typedef struct Lookup
{
	ReadRequest request;
	List *outlets;
	bool is_cdc;
	int64 number;
} Lookup;

static Row
as_next_change(Lookup *lookup, const Row *found, RowOp op)
{
	Row row = *found;

	row.number = ++lookup->number;
	row.unsettled = false;
	if (lookup->is_cdc)
	{
		row.op = op;
		row.position = lookup->request.position;
		row.seq = FIRST_SEQ + row.number;
	}
	return row;
}

static void
emit(ReadRequest *request, Row *found)
{
	Lookup *lookup = (Lookup *) request;
	MemoryContext caller = MemoryContextSwitchTo(request->row_context);
	Row row = as_next_change(lookup, found, ROW_UPDATE);
	bool is_sent = false;
	ListCell *cell;

	CHECK_FOR_INTERRUPTS();
	foreach(cell, lookup->outlets)
	{
		if (!outlet_awaits(lfirst(cell), &row))
			continue;
		outlet_write(lfirst(cell), &row);
		is_sent = true;
	}
	run_totals.rows_read += is_sent;
	MemoryContextSwitchTo(caller);
	MemoryContextReset(request->row_context);
}

static void
end_page(ReadRequest *request)
{
	CHECK_FOR_INTERRUPTS();
}

static Datum
parse_value(const RowColumn *column, const char *text)
{
	Oid input;
	Oid parameter;

	getTypeInputInfo(column->typid, &input, &parameter);
	return OidInputFunctionCall(input, unconstify(char *, text), parameter, -1);
}

/* Only the letter still knows the key. */
static void
delete_again(Lookup *lookup, Outlet *outlet, const Letter *letter)
{
	const RowSchema *read = lookup->request.schema;
	MemoryContext caller = MemoryContextSwitchTo(lookup->request.row_context);
	Row row = {palloc0(sizeof(Datum) * read->ncolumns), palloc(sizeof(bool) * read->ncolumns),
			   .is_marker = true};

	memset(row.isnull, true, read->ncolumns);
	for (int i = 0; i < read->ncolumns; i++)
	{
		for (int key = 0; key < read->nkeys; key++)
		{
			if (read->keys[key] != read->columns[i].source_index || letter->key[key] == NULL)
				continue;
			row.values[i] = parse_value(&read->columns[i], letter->key[key]);
			row.isnull[i] = false;
		}
	}
	row = as_next_change(lookup, &row, ROW_DELETE);
	outlet_write(outlet, &row);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(lookup->request.row_context);
}

/* A letter whose row is not found stays, since a change of type may only have respelt its key. */
static void
finish_outlet(Lookup *lookup, Outlet *outlet)
{
	const Delivery *delivery = outlet_delivery(outlet);
	int left;
	ListCell *cell;

	if (delivery->letters == NULL)
		return;
	foreach(cell, letters_awaited(delivery->letters))
	{
		if (lookup->is_cdc && ((Letter *) lfirst(cell))->is_delete)
			delete_again(lookup, outlet, lfirst(cell));
	}
	left = list_length(letters_awaited(delivery->letters)) + letters_keyless(delivery->letters);
	if (left > 0)
		ereport(WARNING,
				errmsg_plural("%d dead letter for \"%s\" names no row of the source, and stays",
							  "%d dead letters for \"%s\" name no row of the source, and stay",
							  left, left, delivery->route->sink->target),
				errdetail("The row has gone, or had no key."),
				errhint("Remove such letters with rivet_discard_letters()."));
}

void
retry_letters(Source *source, const ReadRequest *read, List *outlets)
{
	Lookup lookup = {*read, outlets, source->spec->replication.type == REPLICATION_CDC};
	List *keys = NIL;
	ListCell *cell;

	lookup.request.emit = emit;
	lookup.request.end_page = end_page;
	foreach(cell, outlets)
	{
		const Letters *letters = outlet_delivery(lfirst(cell))->letters;
		ListCell *letter;

		lookup.number = Max(lookup.number, outlet_last_number(lfirst(cell)));
		foreach(letter, letters != NULL ? letters_awaited(letters) : NIL)
			keys = lappend(keys, ((Letter *) lfirst(letter))->key);
	}
	if (keys != NIL)
		source->ops->look_up(source, &lookup.request, keys);
	foreach(cell, outlets)
		finish_outlet(&lookup, lfirst(cell));
}
