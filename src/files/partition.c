/*
 * partition.c
 *		Hive folders, <key>=<day>: which one a row belongs in.
 *
 * Readers make a column of the key.  If the files have one of that name, DuckDB replaces its values
 * with the folder's, and pyarrow refuses the dataset.  So a date is in the folder's name alone, as
 * in Hive, and a column that a folder cannot stand for stays in the files, under the key
 * <column>_date.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/datetime.h"

#include "files/partition.h"

#define NULL_LABEL "__HIVE_DEFAULT_PARTITION__"
#define MAX_KEY_BYTES 128

/* DuckDB does not decode escapes in a key, and pyarrow skips a folder that starts with "_". */
static char *
safe_key(const char *name)
{
	char *key =
		pnstrdup(name, pg_encoding_mbcliplen(PG_UTF8, name, (int) strlen(name), MAX_KEY_BYTES));

	for (char *at = key; *at != '\0'; at++)
	{
		if (!IS_HIGHBIT_SET(*at) && !isalnum((unsigned char) *at))
			*at = '_';
	}
	return key + strspn(key, "_");
}

static bool
has_field(const LogicalType *table, const char *name)
{
	ListCell *cell;

	foreach(cell, table->members)
	{
		if (pg_strcasecmp(((LogicalType *) lfirst(cell))->name, name) == 0)
			return true;
	}
	return false;
}

static const char *
key_beside(const LogicalType *table, const char *stem)
{
	const char *key = stem[0] != '\0' ? psprintf("%s_date", stem) : "date";

	for (int number = 2; has_field(table, key); number++)
		key = psprintf("%s%sdate_%d", stem, stem[0] != '\0' ? "_" : "", number);
	return key;
}

static const RowPlan *
plan_without(const RowPlan *plan, const ValuePlan *column)
{
	RowPlan *rest = palloc(sizeof(RowPlan));
	LogicalType *table = logical_type(LOGICAL_STRUCT);

	table->members =
		list_delete_ptr(list_copy(plan->table->members), unconstify(LogicalType *, column->type));
	*rest = *plan;
	rest->table = table;
	rest->columns = list_delete_ptr(list_copy(plan->columns), unconstify(ValuePlan *, column));
	return rest;
}

Partition *
partition_plan(const RowPlan *plan, const char *column)
{
	Partition *partition = palloc0(sizeof(Partition));
	const ValuePlan *value =
		list_nth(plan->columns, row_require_column(plan->schema, column, "sink.partition_by"));
	DatumForm form = value->source->form;
	const char *stem = safe_key(value->type->name);

	if (form != DATUM_DATE && form != DATUM_TIMESTAMP && form != DATUM_TIMESTAMPTZ)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("cannot partition by column \"%s\" of type %s", column,
					   format_type_be(value->source->typid)),
				errhint("Give \"partition_by\" a date or timestamp column, or compute one in a "
						"source \"query\"."));

	partition->column = value;
	partition->only_in_folder = value->type->kind == LOGICAL_DATE &&
								strcmp(stem, value->type->name) == 0 &&
								list_length(plan->columns) > 1;
	partition->key = partition->only_in_folder ? stem : key_beside(plan->table, stem);
	partition->file_plan = partition->only_in_folder ? plan_without(plan, value) : plan;
	return partition;
}

int64
partition_day(const Partition *partition, const Row *row)
{
	const ValuePlan *column = partition->column;
	Datum datum = row->values[column->index];
	const ValueFault *fault;
	Value value;
	Timestamp time;

	if (row->isnull[column->index])
		return PARTITION_NO_DAY;

	/* The writer checks the columns that it gets. */
	fault = value_read(column, datum, &value);
	if (fault != NULL && partition->only_in_folder)
		row_reject_value(partition->file_plan->schema, row, column->index, fault);
	if (fault != NULL)
		return PARTITION_NO_DAY;

	if (column->source->form == DATUM_DATE)
		return DATE_NOT_FINITE(DatumGetDateADT(datum)) ? PARTITION_NO_DAY : DatumGetDateADT(datum);
	time = DatumGetTimestamp(datum);
	if (TIMESTAMP_NOT_FINITE(time))
		return PARTITION_NO_DAY;
	return time / USECS_PER_DAY - (time % USECS_PER_DAY < 0);
}

/* As in ISO 8601, where 1 BC is the year 0. */
const char *
partition_label(int64 day)
{
	int year;
	int month;
	int day_of_month;

	if (day == PARTITION_NO_DAY)
		return NULL_LABEL;
	j2date((int) (day + POSTGRES_EPOCH_JDATE), &year, &month, &day_of_month);
	return psprintf("%s%04d-%02d-%02d", year < 0 ? "-" : "", abs(year), month, day_of_month);
}

bool
partition_is_label(const char *text)
{
	return strcmp(text, NULL_LABEL) == 0 ||
		   (strlen(text) >= strlen("YYYY-MM-DD") && text[strspn(text, "0123456789-")] == '\0');
}
