/*
 * parquet.c
 *		Rows taken apart into Parquet's leaf columns.
 *
 * Each value or NULL in a leaf has two levels.  Its definition level counts the optional fields and
 * the lists above it that are present.  Its repetition level says which of those lists it adds an
 * element to, and is 0 where a row begins.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "format/parquet_file.h"
#include "format/parquet_schema.h"

/* Keeps a page's size within the format's 31 bits. */
#define MAX_ROW_SIZE ((int) MaxAllocSize)

/* After a value of this size, the copies made in reading it are freed at once. */
#define LARGE_VALUE_SIZE 8192

/* How a value is laid out.  All before STORE_BYTES have a fixed size. */
typedef enum Storage
{
	STORE_BOOLEAN,
	STORE_WORD, /* an integer, a date, a time or a double */
	STORE_FLOAT,
	STORE_SHORT_DECIMAL,
	STORE_LONG_DECIMAL,
	STORE_BYTES,
	STORE_LIST,
	STORE_STRUCT,
} Storage;

typedef struct Field Field;

struct Field
{
	const ValuePlan *plan;
	Storage storage;
	int definition; /* of a value that is present; of a list, when it is empty */
	int repetition; /* of a list's elements after the first */
	int nleaves;
	ParquetColumn *leaves;
	int nmembers;
	Field *members;
	Size size; /* what a column of no fixed size takes in the current row */
};

/* A leaf as it was before the current row. */
typedef struct Mark
{
	Size size;
	Size nlevels;
	Size nulls;
} Mark;

struct ParquetWriter
{
	ParquetFile file;
	const RowSchema *schema;
	int nfields;
	Field *fields;
	Mark *marks;
	MemoryContext scratch;
	Size max_size;
	Size fixed_size; /* of the columns that have one */
	Size row_size;
};

/* Fields */

static int
count_leaves(List *plans)
{
	int count = 0;
	ListCell *cell;

	foreach(cell, plans)
	{
		const ValuePlan *plan = lfirst(cell);

		if (plan->type->kind == LOGICAL_STRUCT && plan->members == NIL)
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("Parquet cannot store a composite type that has no attributes"),
					errhint("Leave the column out of the source's \"select\"."));
		count += plan->members == NIL ? 1 : count_leaves(plan->members);
	}
	return count;
}

static Storage
storage_of(const LogicalType *type)
{
	static const Storage by_type[] = {
		[PARQUET_BOOLEAN] = STORE_BOOLEAN, [PARQUET_INT32] = STORE_WORD,
		[PARQUET_INT64] = STORE_WORD,	   [PARQUET_FLOAT] = STORE_FLOAT,
		[PARQUET_DOUBLE] = STORE_WORD,	   [PARQUET_BYTE_ARRAY] = STORE_BYTES,
	};

	switch (type->kind)
	{
		case LOGICAL_LIST:
			return STORE_LIST;
		case LOGICAL_STRUCT:
			return STORE_STRUCT;
		case LOGICAL_DECIMAL:
			return parquet_physical_type(type) == PARQUET_FIXED_BYTES ? STORE_LONG_DECIMAL
																	  : STORE_SHORT_DECIMAL;
		default:
			return by_type[parquet_physical_type(type)];
	}
}

static List *
path_to(List *parent, const char *name)
{
	return lappend(list_copy(parent), unconstify(char *, name));
}

/* Gives `parent`, which is at `path`, its members and their leaves. */
static void
create_members(ParquetPages *pages, Field *parent, List *plans, List *path)
{
	bool in_list = parent->storage == STORE_LIST;

	if (parent->definition + 2 > PG_UINT8_MAX)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("a column's type is nested too deeply for Parquet"),
				errhint("Give the column a \"type\" of text in the sink's \"columns\"."));
	if (in_list)
		path = path_to(path, PARQUET_LIST_NAME);
	parent->nmembers = list_length(plans);
	parent->members = palloc(sizeof(Field) * parent->nmembers);
	for (int i = 0; i < parent->nmembers; i++)
	{
		const ValuePlan *plan = list_nth(plans, i);
		const LogicalType *type = plan->type;
		List *own_path = path_to(path, in_list ? PARQUET_ELEMENT_NAME : type->name);
		Field *field = &parent->members[i];

		*field = (Field){
			.plan = plan,
			.storage = storage_of(type),
			.definition = parent->definition + in_list + !type->required,
			.repetition = parent->repetition + (type->kind == LOGICAL_LIST),
			.nleaves = plan->members == NIL,
			.leaves = parent->leaves + parent->nleaves,
		};
		if (plan->members != NIL)
			create_members(pages, field, plan->members, own_path);
		else
			parquet_column_init(field->leaves, pages, type, own_path, field->definition,
								field->repetition);
		parent->nleaves += field->nleaves;
	}
}

ParquetWriter *
parquet_writer_create(const RowPlan *plan, ParquetCompression compression, ParquetOutput output,
					  void *argument)
{
	ParquetWriter *writer = palloc0(sizeof(ParquetWriter));
	int nleaves = count_leaves(plan->columns);
	ParquetPages *pages = parquet_pages_create(nleaves, compression, output, argument);
	Field table = {.storage = STORE_STRUCT};

	parquet_file_init(&writer->file, plan, pages);
	table.leaves = writer->file.columns;
	create_members(pages, &table, plan->columns, NIL);

	writer->schema = plan->schema;
	writer->nfields = table.nmembers;
	writer->fields = table.members;
	writer->marks = palloc(sizeof(Mark) * nleaves);
	writer->scratch =
		AllocSetContextCreate(CurrentMemoryContext, "rivet Parquet row", ALLOCSET_DEFAULT_SIZES);
	writer->max_size = MAX_ROW_SIZE;
	for (int i = 0; i < table.nmembers; i++)
	{
		if (table.members[i].storage < STORE_BYTES)
			writer->fixed_size += table.members[i].leaves->width;
	}
	return writer;
}

ParquetWriter *
parquet_relay(const RowPlan *plan, ParquetCompression compression, Outbox *outbox)
{
	ParquetWriter *writer = parquet_writer_create(plan, compression, outbox_add, outbox);

	writer->file.relay = outbox;
	return writer;
}

void
parquet_limit_row_size(ParquetWriter *writer, int max_size)
{
	Assert((Size) max_size > writer->fixed_size);
	writer->max_size = Min(max_size, MAX_ROW_SIZE);
}

/* Values */

static inline void
append_levels(ParquetColumn *leaf, int definition, int repetition)
{
	*parquet_buffer_extend(&leaf->definitions, leaf->pages, 1) = (char) definition;
	if (leaf->max_repetition > 0)
		*parquet_buffer_extend(&leaf->repetitions, leaf->pages, 1) = (char) repetition;
}

/* A NULL or an empty list, which each leaf below it must record. */
static inline void
append_absence(const Field *field, int definition, int repetition)
{
	for (int i = 0; i < field->nleaves; i++)
	{
		append_levels(&field->leaves[i], definition, repetition);
		field->leaves[i].nulls++;
	}
}

static inline uint32
float_bits(float value)
{
	uint32 bits;

	memcpy(&bits, &value, sizeof(bits));
	return bits;
}

static pg_attribute_always_inline void
append_fixed(const Field *field, const Value *value)
{
	ParquetColumn *leaf = field->leaves;
	char *at = parquet_buffer_extend(&leaf->values, leaf->pages, leaf->width);

	/* The lower half comes first, so a 32-bit integer is stored as a 64-bit one. */
	if (field->storage == STORE_WORD)
		parquet_store64(at, value->integer);
	else if (field->storage == STORE_BOOLEAN)
		*at = (char) value->boolean;
	else if (field->storage == STORE_FLOAT)
		parquet_store32(at, float_bits((float) value->real));
	else if (field->storage == STORE_SHORT_DECIMAL)
		parquet_store64(at, decimal_to_int64(&value->decimal, field->plan->type->scale));
	else
		decimal_to_bytes(&value->decimal, field->plan->type->scale, at, leaf->width);
}

static pg_noinline const ValueFault *
size_fault(const ParquetWriter *writer, const Field *field)
{
	return row_size_fault((int64) writer->row_size, field->plan->system->service,
						  (int) writer->max_size);
}

/* Counts bytes of the row.  Returns false if the column that began at `start` alone is too large.
 */
static inline bool
count_bytes(ParquetWriter *writer, Size start, Size size)
{
	writer->row_size += size;
	return writer->row_size - start + writer->fixed_size <= writer->max_size;
}

static const ValueFault *append_items(ParquetWriter *writer, const Field *field,
									  const DatumItems *items, int repetition, Size start);

static pg_attribute_always_inline const ValueFault *
append_value(ParquetWriter *writer, const Field *field, Datum datum, bool isnull, int repetition,
			 Size start)
{
	ParquetColumn *leaf = field->leaves;
	const ValueFault *fault;
	char uuid[UUID_TEXT_LENGTH];
	Value value;

	if (isnull)
	{
		append_absence(field, field->definition - 1, repetition);
		return value_check_null(field->plan);
	}
	if (field->plan->shortcut == VALUE_UUID)
		value.bytes = (Span){uuid, (int) (datum_print_uuid(uuid, datum) - uuid)};
	else if (unlikely((fault = value_read(field->plan, datum, &value)) != NULL))
		return fault;
	if (field->storage > STORE_BYTES)
		return append_items(writer, field, &value.items, repetition, start);

	if (field->storage == STORE_BYTES)
	{
		Size size = sizeof(uint32) + value.bytes.length;
		char *at;

		if (unlikely(!count_bytes(writer, start, size)))
			return size_fault(writer, field);
		at = parquet_buffer_extend(&leaf->values, leaf->pages, size);
		parquet_store32(at, value.bytes.length);
		memcpy(at + sizeof(uint32), value.bytes.data, value.bytes.length);
	}
	else if (likely(count_bytes(writer, start, leaf->width)))
		append_fixed(field, &value);
	else
		return size_fault(writer, field);
	append_levels(leaf, field->definition, repetition);
	return NULL;
}

/* A whole list of numbers at once.  Returns false, having added nothing, unless all are sound. */
static bool
append_words(ParquetWriter *writer, const Field *field, const DatumItems *items, int repetition)
{
	const Field *element = field->members;
	ParquetColumn *leaf = field->leaves;
	Size count = items->count;
	Size width = leaf->width;
	char *at;

	if (element->storage != STORE_WORD || element->plan->shortcut == VALUE_BY_READER ||
		writer->row_size + count * width > writer->max_size ||
		memchr(items->isnull, true, count) != NULL)
		return false;
	at = parquet_buffer_extend(&leaf->values, leaf->pages, count * width);
	for (Size i = 0; i < count; i++, at += width)
	{
		Value value;

		if (unlikely(value_read(element->plan, items->values[i], &value) != NULL))
		{
			leaf->values.size -= count * width;
			return false;
		}
		parquet_store64(at, value.integer);
	}
	writer->row_size += count * width;
	memset(parquet_buffer_extend(&leaf->definitions, leaf->pages, count), element->definition,
		   count);
	at = memset(parquet_buffer_extend(&leaf->repetitions, leaf->pages, count), field->repetition,
				count);
	*at = (char) repetition;
	return true;
}

static const ValueFault *
append_items(ParquetWriter *writer, const Field *field, const DatumItems *items, int repetition,
			 Size start)
{
	bool is_list = field->storage == STORE_LIST;
	int count = is_list ? items->count : field->nmembers;

	if (count == 0)
		append_absence(field, field->definition, repetition);
	else if (is_list && append_words(writer, field, items, repetition))
		return NULL;
	for (int i = 0; i < count; i++)
	{
		const Field *member = &field->members[is_list ? 0 : i];
		int index = is_list ? i : member->plan->index;
		const ValueFault *fault =
			append_value(writer, member, items->values[index], items->isnull[index],
						 is_list && i > 0 ? field->repetition : repetition, start);

		if (fault != NULL)
			return fault;
		CHECK_FOR_INTERRUPTS();
	}
	return NULL;
}

/* Rows */

/* Returns only if NULL may stand in for the value, or the row is rejected. */
static pg_noinline void
reject_value(const ParquetWriter *writer, const Row *row, const Field *field,
			 const ValueFault *fault)
{
	row_reject_value(writer->schema, row, field->plan->index, fault);

	/* That lets a marker row pass, but the format has no way to write its NULL here. */
	if (field->plan->type->required && !row_is_rejected())
		ereport(ERROR, errcode(fault->sqlstate),
				errmsg("column \"%s\" cannot be NULL in the target",
					   writer->schema->columns[field->plan->index].name),
				errhint("%s", fault->remedy));
}

/* Removes all that the row has added to a column that is not of fixed width. */
static void
take_back_column(const ParquetWriter *writer, const Field *field)
{
	const Mark *marks = writer->marks + (field->leaves - writer->file.columns);

	for (int i = 0; i < field->nleaves; i++)
	{
		ParquetColumn *leaf = &field->leaves[i];

		leaf->values.size = marks[i].size;
		leaf->definitions.size = marks[i].nlevels;
		leaf->repetitions.size = leaf->max_repetition > 0 ? marks[i].nlevels : 0;
		leaf->nulls = marks[i].nulls;
	}
}

/* Fails the run, or puts NULL in place of all that the row has added to the column. */
static pg_noinline void
reject_column(ParquetWriter *writer, const Row *row, Field *field, const ValueFault *fault)
{
	reject_value(writer, row, field, fault);
	take_back_column(writer, field);
	append_absence(field, 0, 0);
	writer->row_size -= field->size;
	field->size = 0;
}

/* Rejects the widest of the columns up to `last` until they fit. */
static pg_noinline void
shrink_row(ParquetWriter *writer, const Row *row, Field *last)
{
	while (writer->row_size > writer->max_size && !row_is_rejected())
	{
		Field *widest = last;

		for (Field *field = writer->fields; field < last; field++)
		{
			if (field->size > widest->size)
				widest = field;
		}
		reject_column(writer, row, widest, size_fault(writer, widest));
	}
}

static pg_attribute_always_inline void
append_fixed_column(ParquetWriter *writer, const Row *row, const Field *field, int column)
{
	ParquetColumn *leaf = field->leaves;
	const ValueFault *fault;
	Value value;

	if (row->isnull[column])
		fault = field->definition == 0 ? value_check_null(field->plan) : NULL;
	else if (likely((fault = value_read(field->plan, row->values[column], &value)) == NULL))
	{
		append_fixed(field, &value);
		*parquet_buffer_extend(&leaf->definitions, leaf->pages, 1) = (char) field->definition;
		return;
	}
	if (unlikely(fault != NULL))
		reject_value(writer, row, field, fault);

	/* Only a rejected row has NULL in a required column, and the level marks it for
	 * take_back_row(). */
	*parquet_buffer_extend(&leaf->definitions, leaf->pages, 1) = (char) (field->definition == 0);
	leaf->nulls++;
}

static pg_attribute_always_inline void
append_column(ParquetWriter *writer, const Row *row, Field *field, int column, Mark *marks)
{
	Size start = writer->row_size;
	const ValueFault *fault;
	bool is_large;

	for (int i = 0; i < field->nleaves; i++)
	{
		const ParquetColumn *leaf = &field->leaves[i];

		marks[i] = (Mark){leaf->values.size, leaf->definitions.size, leaf->nulls};
	}
	fault = append_value(writer, field, row->values[column], row->isnull[column], 0, start);
	field->size = writer->row_size - start;
	is_large = field->size >= LARGE_VALUE_SIZE;
	if (unlikely(fault != NULL))
		reject_column(writer, row, field, fault);
	if (unlikely(writer->row_size > writer->max_size))
		shrink_row(writer, row, field);
	if (is_large)
		MemoryContextReset(writer->scratch);
}

static void
append_row(ParquetWriter *writer, const Row *row)
{
	MemoryContext caller = MemoryContextSwitchTo(writer->scratch);
	Field *field = writer->fields;
	Mark *marks = writer->marks;
	int count = writer->nfields;

	writer->row_size = writer->fixed_size;
	for (int i = 0; i < count; i++, field++)
	{
		if (field->storage < STORE_BYTES)
			append_fixed_column(writer, row, field, field->plan->index);
		else
			append_column(writer, row, field, field->plan->index, marks);
		marks += field->nleaves;
	}
	MemoryContextSwitchTo(caller);
	MemoryContextReset(writer->scratch);
}

static pg_noinline void
take_back_row(const ParquetWriter *writer)
{
	for (const Field *field = writer->fields; field < writer->fields + writer->nfields; field++)
	{
		ParquetColumn *leaf = field->leaves;

		if (field->storage >= STORE_BYTES)
			take_back_column(writer, field);
		else if (leaf->definitions.data[--leaf->definitions.size] == field->definition)
			leaf->values.size -= leaf->width;
		else
			leaf->nulls--;
	}
}

bool
parquet_write_row(ParquetWriter *writer, const Row *row)
{
	append_row(writer, row);
	if (unlikely(row_is_rejected()))
	{
		take_back_row(writer);
		return false;
	}
	parquet_file_end_row(&writer->file);
	return true;
}

bool
parquet_try_row(ParquetWriter *writer, const Row *row)
{
	int64 nulled_values = run_totals.nulled_values;

	append_row(writer, row);
	take_back_row(writer);
	run_totals.nulled_values = nulled_values;
	return !row_is_rejected();
}

void
parquet_take_group(ParquetWriter *writer, Parcel *parcel)
{
	parquet_file_take_group(&writer->file, parcel);
}

void
parquet_end_group(ParquetWriter *writer)
{
	parquet_file_end_group(&writer->file);
}

void
parquet_finish_file(ParquetWriter *writer)
{
	parquet_file_end(&writer->file);
}
