/*
 * row_limit.c
 *		Making an encoded row fit a service's limit, or naming the column that keeps it from that.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/bitmapset.h"

#include "format/row_limit.h"

RowLimit
row_limit(const RowPlan *plan, int max_size, int framing)
{
	const ValuePlan *first = linitial(plan->columns);

	return (RowLimit){plan->schema, first->system->service, max_size, max_size - framing};
}

const ValueFault *
row_limit_fault(const RowLimit *limit, int size)
{
	return row_size_fault(Max(size, limit->max_size + 1), limit->service, limit->max_size);
}

/* Returns -1 if the columns fit, and otherwise the widest so far. */
static int
append_measured(const RowLimit *limit, ColumnWriter write, const void *encoder, const Row *row,
				const Bitmapset *dropped, StringInfo out)
{
	int start = out->len;
	int widest = 0;
	int widest_size = 0;

	for (int i = 0; i < limit->schema->ncolumns; i++)
	{
		int before = out->len;

		write(encoder, row, i, bms_is_member(i, dropped), out);
		if (out->len - before > widest_size)
		{
			widest = i;
			widest_size = out->len - before;
		}
		if (out->len - start > limit->room)
			return widest;
	}
	return -1;
}

/* Each try counts the row's other invalid values anew. */
void
row_limit_fit(const RowLimit *limit, ColumnWriter write, const void *encoder, const Row *row,
			  int64 nulled_before, StringInfo out)
{
	int start = out->len;
	Bitmapset *dropped = NULL;

	for (;;)
	{
		int widest;

		CHECK_FOR_INTERRUPTS();
		run_totals.nulled_values = nulled_before + bms_num_members(dropped);
		widest = append_measured(limit, write, encoder, row, dropped, out);
		if (widest < 0 || row_is_rejected())
			return;
		row_reject_value(limit->schema, row, widest, row_limit_fault(limit, out->len - start));
		if (row_is_rejected())
			return;
		dropped = bms_add_member(dropped, widest);
		out->len = start;
	}
}
