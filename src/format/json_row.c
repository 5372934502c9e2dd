/*
 * json_row.c
 *		Rows as JSON objects.
 */
#include "postgres.h"

#include <math.h>
#include <openssl/evp.h>

#include "common/base64.h"
#include "utils/datetime.h"

#include "format/json_row.h"
#include "format/row_limit.h"
#include "row/json_text.h"

/* A key is copied in blocks of this size, which is faster than copying its exact length. */
#define KEY_BLOCK 16

/* Enough for any value of fixed size, and for what its printer may scribble after it. */
#define SCALAR_ROOM (2 * DIGITS_ROOM)

#define SCALAR_KINDS                                                                               \
	(1 << LOGICAL_BOOL | 1 << LOGICAL_INT64 | 1 << LOGICAL_FLOAT64 | 1 << LOGICAL_DATE |           \
	 1 << LOGICAL_TIME | 1 << LOGICAL_DATETIME | 1 << LOGICAL_TIMESTAMP)

#define DATE_LENGTH 10
#define KNOWN_DATES 128
#define MAX_SAFE_INTEGER ((INT64CONST(1) << 53) - 1)

typedef struct JsonField JsonField;

struct JsonField
{
	const ValuePlan *plan;
	LogicalKind kind;
	bool is_scalar; /* fits SCALAR_ROOM */
	bool is_text;	/* a string whose bytes are the datum's */
	bool omits_null;
	int room; /* for print_item() */
	int index;
	const char *key; /* ,"name": */
	int key_length;
	int nmembers;
	JsonField *members;
};

struct JsonEncoder
{
	RowLimit limit;
	JsonDocuments documents;
	int row_room; /* for print_item() of every column */
	int ncolumns;
	JsonField *columns;
};

/* Dates that were printed lately, since neighbouring rows tend to share them. */
typedef struct KnownDate
{
	uint32 julian_day;
	char text[DATE_LENGTH + sizeof(uint64)];
} KnownDate;

static KnownDate known_dates[KNOWN_DATES];

static const ValueFault null_document = {
	ERRCODE_FEATURE_NOT_SUPPORTED,
	"In a JSON file, a NULL would turn into the column's default or into JSON's null.",
	"Drop the default of the target's column.",
};

static const ValueFault *append_nested(const JsonEncoder *encoder, const JsonField *field,
									   const DatumItems *items, StringInfo out);

static JsonField *
create_fields(List *plans)
{
	JsonField *fields = palloc(sizeof(JsonField) * list_length(plans));

	for (int i = 0; i < list_length(plans); i++)
	{
		const ValuePlan *plan = list_nth(plans, i);
		const char *name = plan->type->name;
		StringInfoData key;

		/* A list's element has only the comma. */
		initStringInfo(&key);
		json_append_char(&key, ',');
		if (name != NULL)
		{
			json_append_string(&key, (Span){name, (int) strlen(name)});
			json_append_char(&key, ':');
		}
		memset(buffer_room(&key, KEY_BLOCK), 0, KEY_BLOCK);
		fields[i] = (JsonField){
			.plan = plan,
			.kind = plan->type->kind,
			.index = plan->index,
			.key = key.data,
			.key_length = key.len,
			.nmembers = list_length(plan->members),
			.members = create_fields(plan->members),
			.is_scalar = (SCALAR_KINDS & 1 << plan->type->kind) != 0,
			.is_text = plan->type->kind == LOGICAL_STRING && plan->shortcut == VALUE_BYTES,
			.omits_null = !plan->type->has_default && value_check_null(plan) == NULL,
			.room = key.len + SCALAR_ROOM,
		};
		if (fields[i].is_text)
			fields[i].room += JSON_SHORT_STRING_ROOM;
		else if (fields[i].kind == LOGICAL_DECIMAL)
			fields[i].room += plan->type->precision;
	}
	return fields;
}

JsonEncoder *
json_encoder_create(const RowPlan *plan, int max_size, JsonDocuments documents)
{
	JsonEncoder *encoder = palloc(sizeof(JsonEncoder));

	*encoder = (JsonEncoder){
		.limit = row_limit(plan, max_size, (int) strlen("}")),
		.documents = documents,
		.ncolumns = list_length(plan->columns),
		.columns = create_fields(plan->columns),
	};
	for (int i = 0; i < encoder->ncolumns; i++)
		encoder->row_room += encoder->columns[i].room;
	return encoder;
}

static inline char *
print_key(char *at, const JsonField *field)
{
	memcpy(at, field->key, KEY_BLOCK);
	for (int done = KEY_BLOCK; done < field->key_length; done += KEY_BLOCK)
		memcpy(at + done, field->key + done, KEY_BLOCK);
	return at + field->key_length;
}

static inline char *
print_integer(char *at, int64 value)
{
	if (likely(value >= -MAX_SAFE_INTEGER && value <= MAX_SAFE_INTEGER))
		return digits_integer(at, value);
	*at++ = '"';
	at = digits_long(at, value);
	*at++ = '"';
	return at;
}

static inline char *
print_double(char *at, double value)
{
	if (likely(isfinite(value)))
		return digits_double(at, value);
	return stpcpy(at, isnan(value) ? "\"nan\"" : value > 0 ? "\"inf\"" : "\"-inf\"");
}

static pg_noinline void
remember_date(KnownDate *date, uint32 julian_day)
{
	int year;
	int month;
	int day;

	j2date((int) julian_day, &year, &month, &day);
	digits_padded(date->text, year * 1000 + month, 7);
	digits_padded(date->text + 7, day, 3);
	date->text[4] = date->text[7] = '-';
	date->julian_day = julian_day;
}

static inline char *
print_date(char *at, uint32 julian_day)
{
	KnownDate *date = &known_dates[julian_day % KNOWN_DATES];

	if (unlikely(date->julian_day != julian_day))
		remember_date(date, julian_day);
	memcpy(at, date->text, DATE_LENGTH);
	return at + DATE_LENGTH;
}

static inline char *
print_time(char *at, uint64 micros)
{
	/* Turns the zeros in HH0MM0SS into colons. */
	const uint64 colons = (uint64) (':' - '0') << 16 | (uint64) (':' - '0') << 40;
	uint32 seconds = (uint32) (micros / USECS_PER_SEC);
	uint32 minutes = seconds / SECS_PER_MINUTE;
	uint32 clock = minutes / MINS_PER_HOUR * 1000000 + minutes % MINS_PER_HOUR * 1000 +
				   seconds % SECS_PER_MINUTE;
	uint64 fraction = digits_spread(micros % USECS_PER_SEC) >> 16;

	digits_store(at, digits_spread(clock) + DIGITS_ZEROS + colons);
	if (fraction == 0)
		return at + 8;
	at[8] = '.';
	digits_store(at + 9, fraction | DIGITS_ZEROS);
	return at + 10 + pg_leftmost_one_pos64(fraction) / 8;
}

static inline char *
print_calendar(char *at, const JsonField *field, const Value *value)
{
	*at++ = '"';
	if (field->kind == LOGICAL_DATE)
		at = print_date(at, (uint32) (value->days + UNIX_EPOCH_JDATE));
	else if (field->kind == LOGICAL_TIME)
		at = print_time(at, value->micros);
	else
	{
		/* Counted from Julian day 0, no time is negative. */
		uint64 micros = value->micros + UNIX_EPOCH_JDATE * USECS_PER_DAY;

		at = print_date(at, (uint32) (micros / USECS_PER_DAY));
		*at++ = 'T';
		at = print_time(at, micros % USECS_PER_DAY);
		*at = 'Z';
		at += field->kind == LOGICAL_TIMESTAMP;
	}
	*at++ = '"';
	return at;
}

static pg_attribute_always_inline char *
print_scalar(char *at, const JsonField *field, const Value *value)
{
	if (field->kind == LOGICAL_FLOAT64)
		return print_double(at, value->real);
	if (field->kind == LOGICAL_INT64)
		return print_integer(at, value->integer);
	if (field->kind != LOGICAL_BOOL)
		return print_calendar(at, field, value);
	memcpy(at, value->boolean ? "true" : "false", 5);
	return at + 5 - value->boolean;
}

static inline char *
quote(char *start, char *end)
{
	*start = *end = '"';
	return end + 1;
}

/* Prints the key and a sound value that is sure to fit the field's room.  NULL for any other. */
static pg_attribute_always_inline char *
print_item(char *at, const JsonField *field, Datum datum)
{
	Value value;

	at = print_key(at, field);
	if (field->is_scalar)
		return likely(value_read(field->plan, datum, &value) == NULL)
				   ? print_scalar(at, field, &value)
				   : NULL;
	if (field->is_text)
		return datum_is_short(datum) ? json_print_short_string(at, datum_bytes(datum)) : NULL;
	if (field->kind == LOGICAL_DECIMAL && likely(value_read(field->plan, datum, &value) == NULL))
		return quote(at, decimal_print(at + 1, &value.decimal));
	if (field->plan->shortcut == VALUE_UUID)
		return quote(at, datum_print_uuid(at + 1, datum));
	return NULL;
}

static void
append_base64(StringInfo out, Span bytes)
{
	char *at = buffer_room(out, pg_b64_enc_len(bytes.length) + 2);

	*at++ = '"';
	at += EVP_EncodeBlock((unsigned char *) at, (const unsigned char *) bytes.data, bytes.length);
	*at++ = '"';
	buffer_advance(out, at);
}

/* A line break in a document can only be space between its tokens. */
static void
append_bare_document(StringInfo out, Span document)
{
	char *at = buffer_room(out, document.length);

	for (int i = 0; i < document.length; i++)
		at[i] =
			(char) (document.data[i] == '\n' || document.data[i] == '\r' ? ' ' : document.data[i]);
	buffer_advance(out, at + document.length);
}

static inline char *
append_key(const JsonField *field, StringInfo out)
{
	char *at = print_key(buffer_room(out, field->key_length + SCALAR_ROOM), field);

	buffer_advance(out, at);
	return at;
}

static void
append_null(const JsonField *field, StringInfo out)
{
	if (field->plan->type->has_default)
		buffer_advance(out,
					   stpcpy(append_key(field, out), field->kind == LOGICAL_LIST ? "[]" : "null"));
}

/* Appends a comma, the field's key if it has one, and a value that print_item() has left. */
static const ValueFault *
append_other(const JsonEncoder *encoder, const JsonField *field, Datum datum, bool isnull,
			 StringInfo out)
{
	Value value;
	const ValueFault *fault;

	if (isnull)
	{
		if (unlikely(field->kind == LOGICAL_JSON && encoder->documents == JSON_DOCUMENTS_BARE &&
					 field->plan->type->has_default))
			return &null_document;
		append_null(field, out);
		return value_check_null(field->plan);
	}
	fault = value_read(field->plan, datum, &value);
	if (unlikely(fault != NULL))
		return fault;

	append_key(field, out);
	if (field->kind == LOGICAL_LIST || field->kind == LOGICAL_STRUCT)
		return append_nested(encoder, field, &value.items, out);
	if (unlikely(value.bytes.length > encoder->limit.room))
		return row_limit_fault(&encoder->limit, value.bytes.length);
	if (field->kind == LOGICAL_BYTES)
		append_base64(out, value.bytes);
	else if (field->kind == LOGICAL_JSON && encoder->documents == JSON_DOCUMENTS_BARE)
		append_bare_document(out, value.bytes);
	else
		json_append_string(out, value.bytes);
	return NULL;
}

static pg_attribute_always_inline const ValueFault *
append_item(const JsonEncoder *encoder, const JsonField *field, Datum datum, bool isnull,
			StringInfo out)
{
	char *end = isnull ? NULL : print_item(buffer_room(out, field->room), field, datum);

	if (end == NULL)
		return append_other(encoder, field, datum, isnull, out);
	buffer_advance(out, end);
	return NULL;
}

/* Puts brackets around the items from `start` on.  The first one's comma makes way. */
static inline void
enclose(StringInfo out, int start, const char *brackets)
{
	if (out->len == start)
		json_append_char(out, ',');
	out->data[start] = brackets[0];
	json_append_char(out, brackets[1]);
}

static const ValueFault *
append_nested(const JsonEncoder *encoder, const JsonField *field, const DatumItems *items,
			  StringInfo out)
{
	bool is_list = field->kind == LOGICAL_LIST;
	int count = is_list ? items->count : field->nmembers;
	int start = out->len;

	for (int i = 0; i < count; i++)
	{
		const JsonField *member = &field->members[is_list ? 0 : i];
		int index = is_list ? i : member->index;
		const ValueFault *fault =
			append_item(encoder, member, items->values[index], items->isnull[index], out);

		if (fault != NULL)
			return fault;
		if (out->len - start > encoder->limit.room)
			return row_limit_fault(&encoder->limit, out->len - start);
	}
	enclose(out, start, is_list ? "[]" : "{}");
	return NULL;
}

static pg_noinline void
append_column(const JsonEncoder *encoder, const Row *row, int column, StringInfo out)
{
	const JsonField *field = &encoder->columns[column];
	int before = out->len;
	const ValueFault *fault =
		append_item(encoder, field, row->values[column], row->isnull[column], out);

	if (unlikely(fault != NULL))
	{
		row_reject_value(encoder->limit.schema, row, column, fault);
		out->len = before;
		append_null(field, out);
	}
}

static void
write_column(const void *encoder, const Row *row, int column, bool dropped, StringInfo out)
{
	if (dropped)
		append_null(&((const JsonEncoder *) encoder)->columns[column], out);
	else
		append_column(encoder, row, column, out);
}

/* Sound scalars and short strings go straight into room that was made for the whole row. */
bool
json_encode_row(const JsonEncoder *encoder, const Row *row, StringInfo out)
{
	const JsonField *field = encoder->columns;
	const Datum *values = row->values;
	const bool *isnull = row->isnull;
	int count = encoder->ncolumns;
	int start = out->len;
	int64 nulled_before = run_totals.nulled_values;
	char *at = buffer_room(out, encoder->row_room);

	for (int i = 0; i < count; i++, field++)
	{
		char *end = isnull[i] ? (field->omits_null ? at : NULL) : print_item(at, field, values[i]);

		if (likely(end != NULL))
		{
			at = end;
			continue;
		}
		buffer_advance(out, at);
		append_column(encoder, row, i, out);
		at = buffer_room(out, encoder->row_room);
		if (unlikely(out->len - start > encoder->limit.room))
			break;
	}
	buffer_advance(out, at);

	if (unlikely(out->len - start > encoder->limit.room))
	{
		out->len = start;
		row_limit_fit(&encoder->limit, write_column, encoder, row, nulled_before, out);
	}
	if (unlikely(row_is_rejected()))
	{
		out->len = start;
		return false;
	}
	enclose(out, start, "{}");
	return true;
}
