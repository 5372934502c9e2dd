/*
 * partitions.c
 *		Which of a table's partitions a run's rows fall into.
 *
 * Every partition that the table could have is a slot in a bitmap: first that of NULL, then that of
 * the values outside the partitioned range, then the others in order.
 */
#include "postgres.h"

#include "utils/datetime.h"

#include "bigquery/names.h"
#include "bigquery/partitions.h"
#include "format/change_view.h"

#define MAX_PER_JOB 4000
#define MAX_PER_TABLE 10000
#define MAX_RANGES 1000000 /* far more than BigQuery accepts */
#define CHANGES_PER_DAY 30000
#define FIRST_YEAR 1960
#define YEARS 200

#define SLOT_NULL 0
#define SLOT_OUTSIDE 1
#define SLOT_FIRST 2

typedef enum Unit
{
	UNIT_HOUR,
	UNIT_DAY,
	UNIT_MONTH,
	UNIT_YEAR,
	UNIT_INTEGERS,
} Unit;

struct Partitions
{
	const ValuePlan *column;
	const char *target;
	int limit;

	/* In the column's own terms: days or microseconds since 1970, or integers. */
	int64 start;
	int64 end;
	uint64 step; /* 0 for months and years */
	Unit unit;

	int nslots;
	int count;
	bits8 *seen;
};

int
partitions_define_limit(Config *config)
{
	return (int) config_int(config, "max_partitions_per_job", MAX_PER_JOB, 1, MAX_PER_JOB);
}

static int64
ticks_per_day(const Partitions *self)
{
	return self->column->type->kind == LOGICAL_DATE ? 1 : USECS_PER_DAY;
}

static int
months_per_slot(const Partitions *self)
{
	return self->unit == UNIT_MONTH ? 1 : MONTHS_PER_YEAR;
}

static void
measure_time(Partitions *self, const char *unit)
{
	static const char *const units[] = {"HOUR", "DAY", "MONTH", "YEAR"};
	int64 day = ticks_per_day(self);

	self->unit = UNIT_DAY;
	for (Unit i = 0; i < lengthof(units); i++)
	{
		if (unit != NULL && strcmp(unit, units[i]) == 0)
			self->unit = i;
	}
	self->start = (date2j(FIRST_YEAR, 1, 1) - UNIX_EPOCH_JDATE) * day;
	self->end = (date2j(FIRST_YEAR + YEARS, 1, 1) - UNIX_EPOCH_JDATE) * day;
	if (self->unit <= UNIT_DAY)
		self->step = self->unit == UNIT_DAY ? day : Max(day / HOURS_PER_DAY, 1);
}

/* REST resources hold their 64-bit numbers in strings. */
static int64
range_number(const json_t *range, const char *key)
{
	const char *text = net_json_string(range, key);

	return text != NULL ? strtoi64(text, NULL, 10) : 0;
}

/* False for a range that BigQuery would not accept. */
static bool
measure_integers(Partitions *self, const json_t *range)
{
	int64 step = range_number(range, "interval");

	self->unit = UNIT_INTEGERS;
	self->start = range_number(range, "start");
	self->end = range_number(range, "end");
	self->step = step;
	return step > 0 && self->start < self->end &&
		   ((uint64) self->end - self->start - 1) / self->step < MAX_RANGES;
}

static int
slot_of(const Partitions *self, int64 value)
{
	int year;
	int month;
	int day;

	if (value < self->start || value >= self->end)
		return SLOT_OUTSIDE;
	if (self->step > 0)
		return SLOT_FIRST + (int) (((uint64) value - self->start) / self->step);

	j2date(date2j(FIRST_YEAR, 1, 1) + (int) ((value - self->start) / ticks_per_day(self)), &year,
		   &month, &day);
	return SLOT_FIRST + ((year - FIRST_YEAR) * MONTHS_PER_YEAR + month - 1) / months_per_slot(self);
}

/* NULL if the source does not fill the field. */
static const ValuePlan *
find_column(const RowPlan *plan, const char *field)
{
	ListCell *cell;

	foreach(cell, plan->columns)
	{
		const ValuePlan *column = lfirst(cell);

		if (strcmp(bigquery_fold_name(column->type->name), bigquery_fold_name(field)) == 0)
			return column;
	}
	return NULL;
}

Partitions *
partitions_create(const BigQueryTable *table, int limit)
{
	const json_t *by_time = json_object_get(table->resource, "timePartitioning");
	const json_t *by_range = json_object_get(table->resource, "rangePartitioning");
	const char *field = bigquery_table_partition_field(table);
	Partitions *self = palloc0(sizeof(Partitions));

	self->column = field != NULL ? find_column(table->plan, field) : NULL;
	self->target = table->name;
	self->limit = limit;
	if (self->column == NULL)
		return NULL;
	if (by_time != NULL)
		measure_time(self, net_json_string(by_time, "type"));
	else if (!measure_integers(self, json_object_get(by_range, "range")))
		return NULL;

	self->nslots = slot_of(self, self->end - 1) + 1;
	self->seen = palloc0(self->nslots / BITS_PER_BYTE + 1);
	return self;
}

bool
partitions_may_pass_limit(const Partitions *self)
{
	return self != NULL && self->nslots > self->limit;
}

static bool
was_seen(const Partitions *self, int slot)
{
	return (self->seen[slot / BITS_PER_BYTE] >> (slot % BITS_PER_BYTE) & 1) != 0;
}

/*
 * Rows in no order have each step of a backfill change every partition again.  Once a run has used
 * a third of a day's quota, its steps last long enough to use only half in a day.
 */
static void
pace_steps(const Partitions *self)
{
	static int64 changes;

	if (++changes > CHANGES_PER_DAY / 3)
		run_pace_steps(self->count * SECS_PER_DAY / (CHANGES_PER_DAY / 2));
}

static void
note_slot(Partitions *self, int slot)
{
	if (likely(was_seen(self, slot)))
		return;

	self->seen[slot / BITS_PER_BYTE] |= 1 << (slot % BITS_PER_BYTE);
	if (++self->count > MAX_PER_TABLE + was_seen(self, SLOT_NULL) + was_seen(self, SLOT_OUTSIDE))
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("the rows for \"%s\" fall into more than %d partitions", self->target,
					   MAX_PER_TABLE),
				errdetail("A BigQuery table can have no more."),
				errhint("Write to a table with longer partitions, such as \"partition_by\": "
						"\"DATE_TRUNC(column, MONTH)\"."));
	pace_steps(self);
}

void
partitions_note(Partitions *self, const Row *row)
{
	const ValuePlan *column = self->column;
	int slot = SLOT_NULL;
	Value value;

	/* An invalid value either fails the run or arrives as NULL. */
	if (!row->isnull[column->index] &&
		value_read(column, row->values[column->index], &value) == NULL)
		slot = slot_of(self, column->type->kind == LOGICAL_DATE ? value.days : value.integer);
	note_slot(self, slot);
}

void
partitions_note_day(Partitions *self, int days)
{
	int64 ticks = ticks_per_day(self);

	for (int hour = 0; self->unit != UNIT_INTEGERS && hour < HOURS_PER_DAY; hour++)
		note_slot(self, slot_of(self, days * ticks + hour * ticks / HOURS_PER_DAY));
}

void
partitions_note_null(Partitions *self)
{
	note_slot(self, SLOT_NULL);
}

void
partitions_end_part(const Partitions *self, StringInfo report)
{
	for (int slot = 0; self != NULL && slot < self->nslots; slot++)
	{
		if (was_seen(self, slot))
			pack_int(report, slot);
	}
	pack_int(report, -1);
}

void
partitions_join(Partitions *self, StringInfo report)
{
	for (int64 slot = unpack_int(report); slot >= 0; slot = unpack_int(report))
		note_slot(self, (int) slot);
}

/* The literal at which a slot begins; for `nslots`, that at which the last one ends. */
static char *
slot_start(const Partitions *self, int slot)
{
	int64 index = slot - SLOT_FIRST;
	int year = FIRST_YEAR;
	int month = 1;
	int day = 1;
	int hour = self->unit == UNIT_HOUR ? (int) (index % HOURS_PER_DAY) : 0;

	if (self->unit == UNIT_INTEGERS)
		return psprintf(INT64_FORMAT, slot == self->nslots
										  ? self->end
										  : (int64) (self->start + index * self->step));
	if (self->step > 0)
		j2date(date2j(year, month, day) +
				   (int) (self->unit == UNIT_HOUR ? index / HOURS_PER_DAY : index),
			   &year, &month, &day);
	else
	{
		year += (int) (index * months_per_slot(self) / MONTHS_PER_YEAR);
		month += (int) (index * months_per_slot(self) % MONTHS_PER_YEAR);
	}

	if (self->column->type->kind == LOGICAL_DATE)
		return psprintf("DATE '%d-%02d-%02d'", year, month, day);
	return psprintf(self->column->type->kind == LOGICAL_DATETIME
						? "DATETIME '%d-%02d-%02d %02d:00:00'"
						: "TIMESTAMP '%d-%02d-%02d %02d:00:00+00'",
					year, month, day, hour);
}

/* The condition for the slots from `first` up to, but without, `end`. */
static char *
condition_for(const Partitions *self, int first, int end)
{
	const char *column =
		psprintf("s.%s", sql_quote_name(&sql_dialect_bigquery, self->column->type->name));
	StringInfoData sql;

	initStringInfo(&sql);
	if (first == SLOT_NULL)
		appendStringInfo(&sql, " OR %s IS NULL", column);
	if (first <= SLOT_OUTSIDE && end > SLOT_OUTSIDE)
		appendStringInfo(&sql, " OR %s < %s OR %s >= %s", column, slot_start(self, SLOT_FIRST),
						 column, slot_start(self, self->nslots));
	if (end > SLOT_FIRST)
		appendStringInfo(&sql, " OR %s >= %s AND %s < %s", column,
						 slot_start(self, Max(first, SLOT_FIRST)), column, slot_start(self, end));
	return sql.data + strlen(" OR ");
}

List *
partitions_split(const Partitions *self)
{
	List *conditions = NIL;
	int first = 0;
	int count = 0;

	if (self == NULL || self->count <= self->limit)
		return NIL;
	for (int slot = 0; slot < self->nslots; slot++)
	{
		if (was_seen(self, slot) && ++count > self->limit)
		{
			conditions = lappend(conditions, condition_for(self, first, slot));
			first = slot;
			count = 1;
		}
	}
	return lappend(conditions, condition_for(self, first, self->nslots));
}
