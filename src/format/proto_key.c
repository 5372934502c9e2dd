/*
 * proto_key.c
 *		Naming a row by its record, since a service refuses it long after its datums are gone.
 *
 * Only the encoder's own output is read here, so nothing is checked.
 */
#include "postgres.h"

#include <endian.h>

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/datetime.h"

#include "base/text.h"
#include "row/show.h"
#include "format/proto_field.h"
#include "format/proto_wire.h"

#define EPOCH_DAYS (POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE)

typedef struct ReadField
{
	int number;
	uint64 bits; /* of a number */
	Span bytes;
} ReadField;

static Span
take(Span *rest, int length)
{
	Span taken = {rest->data, length};

	*rest = (Span){rest->data + length, rest->length - length};
	return taken;
}

static uint64
take_varint(Span *rest)
{
	uint64 value = 0;

	for (int shift = 0;; shift += 7)
	{
		uint8 byte = *take(rest, 1).data;

		value |= (uint64) (byte & 0x7F) << shift;
		if (!IS_HIGHBIT_SET(byte))
			return value;
	}
}

static ReadField
take_field(Span *rest)
{
	uint64 tag = take_varint(rest);
	ReadField field = {(int) (tag >> 3)};

	if (tag == PROTO_VARINT(field.number))
		field.bits = take_varint(rest);
	else if (tag == PROTO_BYTES(field.number))
		field.bytes = take(rest, (int) take_varint(rest));
	else
	{
		int size = tag == PROTO_FIXED64(field.number) ? sizeof(uint64) : sizeof(uint32);

		memcpy(&field.bits, take(rest, size).data, size);
		field.bits = le64toh(field.bits);
	}
	return field;
}

Span
proto_next_row(Span *rows)
{
	const char *start = rows->data;

	take_field(rows);
	return (Span){start, (int) (rows->data - start)};
}

static int
take_bits(uint64 *packed, int count)
{
	int value = (int) (*packed & ((1 << count) - 1));

	*packed >>= count;
	return value;
}

/* Since midnight, or since 1970. */
static int64
micros_of(const ProtoField *field, uint64 bits)
{
	int64 micros;
	int day;
	int month;

	if (field->form == PROTO_FORM_INTEGER)
		return (int64) bits;
	micros = take_bits(&bits, PACKED_MICROS_BITS);
	micros += take_bits(&bits, PACKED_SECOND_BITS) * USECS_PER_SEC;
	micros += take_bits(&bits, PACKED_MINUTE_BITS) * USECS_PER_MINUTE;
	micros += take_bits(&bits, PACKED_HOUR_BITS) * USECS_PER_HOUR;
	if (field->form == PROTO_FORM_PACKED_TIME)
		return micros;
	day = take_bits(&bits, PACKED_DAY_BITS);
	month = take_bits(&bits, PACKED_MONTH_BITS);
	return micros + (date2j((int) bits, month, day) - UNIX_EPOCH_JDATE) * USECS_PER_DAY;
}

static char *
text_of(Oid typid, Datum datum)
{
	Span text = datum_text(datum_type(typid, -1), datum);

	return pnstrdup(text.data, text.length);
}

static char *
float_text(const ProtoField *field, uint64 bits)
{
	float narrow;

	if (field->form == PROTO_FORM_DOUBLE)
		return text_of(FLOAT8OID, Int64GetDatum((int64) bits));
	memcpy(&narrow, &(uint32){(uint32) bits}, sizeof(narrow));
	return text_of(FLOAT4OID, Float4GetDatum(narrow));
}

static const char *field_text(const ProtoField *field, Span message);

static const char *
message_text(const ProtoField *field, Span message)
{
	StringInfo text = makeStringInfo();

	for (int i = 0; i < field->nmembers; i++)
	{
		const char *member = field_text(&field->members[i], message);

		appendStringInfo(text, "%s%s", i > 0 ? "," : "", member != NULL ? member : "");
	}
	return psprintf("(%s)", text->data);
}

static const char *
value_text(const ProtoField *field, ReadField read)
{
	LogicalKind kind = field->plan->type->kind;

	switch (kind)
	{
		case LOGICAL_BOOL:
			return read.bits != 0 ? "t" : "f";
		case LOGICAL_INT64:
			return text_of(INT8OID, Int64GetDatum((int64) read.bits));
		case LOGICAL_FLOAT64:
			return float_text(field, read.bits);
		case LOGICAL_DATE:
			return text_of(DATEOID, DateADTGetDatum((int32) read.bits - EPOCH_DAYS));
		case LOGICAL_TIME:
			return text_of(TIMEOID, TimeADTGetDatum(micros_of(field, read.bits)));
		case LOGICAL_DATETIME:
		case LOGICAL_TIMESTAMP:
			return text_of(
				kind == LOGICAL_DATETIME ? TIMESTAMPOID : TIMESTAMPTZOID,
				TimestampGetDatum(micros_of(field, read.bits) - EPOCH_DAYS * USECS_PER_DAY));
		case LOGICAL_BYTES:
			return text_of(BYTEAOID, PointerGetDatum(cstring_to_text_with_len(read.bytes.data,
																			  read.bytes.length)));
		case LOGICAL_STRUCT:
			return message_text(field, read.bytes);
		default:
			return text_from_utf8(pnstrdup(read.bytes.data, read.bytes.length));
	}
}

/* NULL for a NULL. */
static const char *
field_text(const ProtoField *field, Span message)
{
	StringInfo elements = makeStringInfo();
	int count = 0;

	while (message.length > 0)
	{
		ReadField read = take_field(&message);

		if (read.number != field->number)
			continue;
		if (field->form != PROTO_FORM_LIST)
			return value_text(field, read);
		appendStringInfo(elements, "%s%s", count++ > 0 ? "," : "",
						 value_text(field->members, read));
	}
	return field->form == PROTO_FORM_LIST ? psprintf("{%s}", elements->data) : NULL;
}

char *
proto_show_row(const ProtoEncoder *encoder, Span rows, const char *culprit)
{
	const RowSchema *schema = encoder->limit.schema;
	Span record = take_field(&rows).bytes;
	const char **texts = palloc(sizeof(char *) * schema->ncolumns);

	for (int i = 0; i < schema->ncolumns; i++)
		texts[i] = field_text(&encoder->row.members[i], record);
	return show_texts(schema, texts, culprit);
}

char *
proto_describe_row(const ProtoEncoder *encoder, Span rows, int64 row_number)
{
	const RowSchema *schema = encoder->limit.schema;
	Span record = take_field(&rows).bytes;
	const char **keys = palloc(sizeof(char *) * schema->nkeys);

	for (int i = 0; i < schema->nkeys; i++)
		keys[i] = field_text(&encoder->row.members[schema->keys[i]], record);
	return row_describe_texts(schema, keys, row_number);
}
