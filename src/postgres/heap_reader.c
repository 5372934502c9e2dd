/*
 * heap_reader.c
 *		Reading plain columns of a heap, without the executor's cost for each row.
 *
 * The planner has chosen the scan and ExecutorStart() has checked the rights; row security would
 * have left a filter.  Visibility and predicate locks are heapam's, as ever.  What is saved is the
 * executor's calls for each row, and its wait for each tuple to come from memory.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/sysattr.h"
#include "utils/rel.h"

#include "base/compat.h"
#include "postgres/heap_reader.h"

#define PREFETCH_DISTANCE 512
#define CACHE_LINE 64

typedef struct Attribute
{
	int16 length;
	uint8 align_mask;
	bool by_value;
	int place; /* in the result; past its end if the attribute is not wanted */
} Attribute;

struct HeapReader
{
	TupleDesc description;
	Attribute *attributes; /* up to the last that is wanted */
	int nattributes;
	int *present; /* room for their indexes */
	int xmin_place;
	Datum *values;
	bool *isnull;
};

/* 0 if the result is neither a column of the table, nor its xmin or tableoid. */
static int
attribute_number(const TargetEntry *entry)
{
	int number = IsA(entry->expr, Var) && !entry->resjunk ? ((Var *) entry->expr)->varattno : 0;

	return number == MinTransactionIdAttributeNumber || number == TableOidAttributeNumber
			   ? number
			   : Max(number, 0);
}

static bool
only_picks_columns(const Plan *plan)
{
	Bitmapset *seen = bms_make_singleton(-FirstLowInvalidHeapAttributeNumber);
	ListCell *cell;

	foreach(cell, plan->targetlist)
	{
		int member = attribute_number(lfirst(cell)) - FirstLowInvalidHeapAttributeNumber;

		if (bms_is_member(member, seen))
			return false;
		seen = bms_add_member(seen, member);
	}
	return plan->qual == NIL;
}

static void
place_result(HeapReader *reader, Relation heap, int number, int place)
{
	if (number == TableOidAttributeNumber)
		reader->values[place] = ObjectIdGetDatum(RelationGetRelid(heap));
	else if (number == MinTransactionIdAttributeNumber)
		reader->xmin_place = place;
	else
		reader->attributes[number - 1].place = place;
	reader->nattributes = Max(reader->nattributes, number);
}

HeapReader *
heap_reader_create(const ScanState *node)
{
	TupleDesc description = RelationGetDescr(node->ss_currentRelation);
	List *results = node->ps.plan->targetlist;
	int count = list_length(results);
	HeapReader *reader;

	if (!only_picks_columns(node->ps.plan))
		return NULL;
	reader = palloc(sizeof(HeapReader));
	*reader = (HeapReader){
		.description = description,
		.attributes = palloc(sizeof(Attribute) * description->natts),
		.present = palloc(sizeof(int) * description->natts),
		.xmin_place = count,
		.values = palloc0(sizeof(Datum) * (count + 1)),
		.isnull = palloc0(sizeof(bool) * (count + 1)),
	};
	for (int i = 0; i < description->natts; i++)
	{
		Form_pg_attribute stored = TupleDescAttr(description, i);

		reader->attributes[i] = (Attribute){
			stored->attlen, att_align_nominal(1, stored->attalign) - 1, stored->attbyval, count};
	}
	for (int i = 0; i < count; i++)
		place_result(reader, node->ss_currentRelation, attribute_number(list_nth(results, i)), i);
	return reader;
}

/* Returns where the attribute ends. */
static pg_attribute_always_inline const char *
read_attribute(const Attribute *attribute, const char *at, Datum *values, bool *isnull)
{
	int place = attribute->place;
	int length = attribute->length;
	const char *aligned = at + (-(uintptr_t) at & attribute->align_mask);

	isnull[place] = false;
	if (length == sizeof(Datum) && attribute->by_value)
	{
		values[place] = *(const Datum *) aligned;
		return aligned + sizeof(Datum);
	}
	if (length == -1)
	{
		at = VARATT_NOT_PAD_BYTE(at) ? at : aligned;
		values[place] = PointerGetDatum(at);
		return at + VARSIZE_ANY(at);
	}
	values[place] = fetch_att(aligned, attribute->by_value, length);
	return att_addlength_pointer(aligned, length, aligned);
}

/* As heap_deform_tuple(), for a tuple without NULLs. */
static inline void
deform(const HeapReader *reader, const char *at, int count)
{
	const Attribute *attributes = reader->attributes;
	Datum *values = reader->values;
	bool *isnull = reader->isnull;

	for (int i = 0; i < count; i++)
		at = read_attribute(&attributes[i], at, values, isnull);
}

/* Lists the attributes that are present first, since a branch on each would be taken at random. */
static inline void
deform_with_nulls(const HeapReader *reader, const char *at, const bits8 *nulls, int count)
{
	const Attribute *attributes = reader->attributes;
	Datum *values = reader->values;
	bool *isnull = reader->isnull;
	int *present = reader->present;
	int npresent = 0;

	for (int i = 0; i < count; i++)
	{
		int place = attributes[i].place;

		values[place] = (Datum) 0;
		isnull[place] = true;
		present[npresent] = i;
		npresent += !att_isnull(i, nulls);
	}
	for (int i = 0; i < npresent; i++)
		at = read_attribute(&attributes[present[i]], at, values, isnull);
}

/*
 * A page fills from its end, so the next tuples lie below this one; and the next page tends to be
 * in the next buffer.  A wrong guess is harmless.
 */
static inline void
prefetch(HeapTuple tuple)
{
	for (uint32 i = 0; i < tuple->t_len; i += CACHE_LINE)
	{
		__builtin_prefetch((const char *) tuple->t_data + i - PREFETCH_DISTANCE);
		__builtin_prefetch((const char *) tuple->t_data + i + BLCKSZ, 0, 2);
	}
}

static inline void
read_tuple(const HeapReader *reader, HeapTuple tuple)
{
	HeapTupleHeader header = tuple->t_data;
	const char *data = (const char *) header + header->t_hoff;
	int stored = Min((int) HeapTupleHeaderGetNatts(header), reader->nattributes);

	prefetch(tuple);
	reader->values[reader->xmin_place] = TransactionIdGetDatum(HeapTupleHeaderGetRawXmin(header));
	if (HeapTupleHasNulls(tuple))
		deform_with_nulls(reader, data, header->t_bits, stored);
	else
		deform(reader, data, stored);

	/* Columns that were added after the tuple was written. */
	for (int i = stored; i < reader->nattributes; i++)
	{
		int place = reader->attributes[i].place;

		reader->values[place] = getmissingattr(reader->description, i + 1, &reader->isnull[place]);
	}
}

void
heap_reader_run(const HeapReader *reader, TableScanDesc scan, ScanCallback callback, void *argument)
{
	HeapTuple tuple;

	while ((tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		read_tuple(reader, tuple);
		callback(reader->values, reader->isnull, argument);
	}
}
