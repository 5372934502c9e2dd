/*
 * datum.c
 *		PostgreSQL's types, reduced to the few forms in which their values are read.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "pgtime.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/typcache.h"
#include "utils/uuid.h"

#include "row/datum.h"
#include "row/decimal.h"

static const struct
{
	Oid typid;
	DatumForm form;
} known_forms[] = {
	{BOOLOID, DATUM_BOOL},
	{INT2OID, DATUM_INT2},
	{INT4OID, DATUM_INT4},
	{INT8OID, DATUM_INT8},
	{OIDOID, DATUM_OID},
	{FLOAT4OID, DATUM_FLOAT4},
	{FLOAT8OID, DATUM_FLOAT8},
	{NUMERICOID, DATUM_NUMERIC},
	{MONEYOID, DATUM_MONEY},
	{TEXTOID, DATUM_TEXT},
	{VARCHAROID, DATUM_TEXT},
	{BPCHAROID, DATUM_TEXT},
	{BYTEAOID, DATUM_BYTEA},
	{UUIDOID, DATUM_UUID},
	{DATEOID, DATUM_DATE},
	{TIMEOID, DATUM_TIME},
	{TIMESTAMPOID, DATUM_TIMESTAMP},
	{TIMESTAMPTZOID, DATUM_TIMESTAMPTZ},
	{INTERVALOID, DATUM_INTERVAL},
	{JSONOID, DATUM_JSON},
	{JSONBOID, DATUM_JSONB},
};

static void
describe_composite(DatumType *type)
{
	type->form = DATUM_COMPOSITE;
	type->tuple = lookup_rowtype_tupdesc_copy(type->typid, -1);
	for (int i = 0; i < type->tuple->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(type->tuple, i);
		DatumType *member;

		if (attribute->attisdropped)
			continue;
		member = datum_type(attribute->atttypid, attribute->atttypmod);
		member->name = NameStr(attribute->attname);
		member->attribute_index = i;
		type->members = lappend(type->members, member);
	}
}

DatumType *
datum_type(Oid typid, int32 typmod)
{
	DatumType *type = palloc0(sizeof(DatumType));
	Oid element;
	Oid output;
	bool is_varlena;

	check_stack_depth();
	type->typmod = typmod;
	type->typid = getBaseTypeAndTypmod(typid, &type->typmod);
	get_typlenbyvalalign(type->typid, &type->length, &type->by_value, &type->align);
	getTypeOutputInfo(type->typid, &output, &is_varlena);
	type->output = palloc(sizeof(FmgrInfo));
	fmgr_info(output, type->output);

	for (size_t i = 0; i < lengthof(known_forms); i++)
	{
		if (known_forms[i].typid == type->typid)
			type->form = known_forms[i].form;
	}

	/* int2vector and oidvector have elements too, but count them from 0. */
	element = get_element_type(type->typid);
	if (OidIsValid(element) && get_array_type(element) == type->typid)
	{
		type->form = DATUM_ARRAY;
		type->members = list_make1(datum_type(element, type->typmod));
	}
	else if (get_typtype(type->typid) == TYPTYPE_COMPOSITE)
		describe_composite(type);
	return type;
}

int64
datum_integer(const DatumType *type, Datum datum)
{
	switch (type->form)
	{
		case DATUM_INT2:
			return DatumGetInt16(datum);
		case DATUM_INT4:
			return DatumGetInt32(datum);
		case DATUM_OID:
			return DatumGetObjectId(datum);
		default:
			return DatumGetInt64(datum);
	}
}

static Span
span_of(const char *text)
{
	return (Span){text, (int) strlen(text)};
}

/* A timestamptz may hide in a range, an array or an extension's type. */
static Span
output_in_utc(const DatumType *type, Datum datum)
{
	static pg_tz *utc;
	pg_tz *zone = session_timezone;
	char *volatile text = NULL;

	if (utc == NULL)
		utc = pg_tzset("GMT");
	session_timezone = utc;
	PG_TRY();
	{
		text = OutputFunctionCall(type->output, datum);
	}
	PG_FINALLY();
	{
		session_timezone = zone;
	}
	PG_END_TRY();
	return span_of(text);
}

static Span
numeric_text(Datum numeric)
{
	Decimal decimal;
	char *text;

	if (!decimal_from_numeric(numeric, &decimal))
		return span_of(DatumGetCString(DirectFunctionCall1(numeric_out, numeric)));
	text = palloc(decimal_room(&decimal));
	return (Span){text, (int) (decimal_print(text, &decimal) - text)};
}

static Span
integer_text(int64 value)
{
	char *text = palloc(DIGITS_ROOM);

	return (Span){text, (int) (digits_integer(text, value) - text)};
}

/* The eight hexadecimal digits of four bytes, for digits_store(). */
static inline uint64
hex_digits(const uint8 *bytes)
{
	const uint64 ones = UINT64CONST(0x0101010101010101);
	uint64 lanes = bytes[0] | bytes[1] << 8 | bytes[2] << 16 | (uint32) bytes[3] << 24;

	lanes = (lanes | lanes << 16) & UINT64CONST(0x0000FFFF0000FFFF);
	lanes = (lanes | lanes << 8) & UINT64CONST(0x00FF00FF00FF00FF);
	lanes = (lanes >> 4 | lanes << 8) & ones * 0x0F;
	return lanes + ones * '0' + ((lanes + ones * 6) >> 4 & ones) * ('a' - '9' - 1);
}

char *
datum_print_uuid(char *out, Datum datum)
{
	const uint8 *bytes = DatumGetUUIDP(datum)->data;
	uint64 second = hex_digits(bytes + 4);
	uint64 third = hex_digits(bytes + 8);

	digits_store(out, hex_digits(bytes));
	digits_store(out + 9, second);
	digits_store(out + 14, second >> 32);
	digits_store(out + 19, third);
	digits_store(out + 24, third >> 32);
	digits_store(out + 28, hex_digits(bytes + 12));
	out[8] = out[13] = out[18] = out[23] = '-';
	return out + UUID_TEXT_LENGTH;
}

static Span
uuid_text(Datum datum)
{
	char *text = palloc(UUID_TEXT_LENGTH);

	datum_print_uuid(text, datum);
	return (Span){text, UUID_TEXT_LENGTH};
}

Span
datum_text(const DatumType *type, Datum datum)
{
	switch (type->form)
	{
		case DATUM_TEXT:
		case DATUM_JSON:
			return datum_bytes(datum);
		case DATUM_BOOL:
			return span_of(DatumGetBool(datum) ? "true" : "false");
		case DATUM_INT2:
		case DATUM_INT4:
		case DATUM_INT8:
		case DATUM_OID:
			return integer_text(datum_integer(type, datum));
		case DATUM_NUMERIC:
			return numeric_text(datum);
		case DATUM_MONEY:
			return numeric_text(DirectFunctionCall1(cash_numeric, datum));
		case DATUM_UUID:
			return uuid_text(datum);
		default:
			return output_in_utc(type, datum);
	}
}

DatumItems
datum_elements(const DatumType *type, ArrayType *array)
{
	const DatumType *element = linitial(type->members);
	DatumItems items;

	/* Such elements are datums as they lie. */
	if (element->by_value && element->length == sizeof(Datum) && !ARR_HASNULL(array))
	{
		items.values = (Datum *) ARR_DATA_PTR(array);
		items.count = ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array));
		items.isnull = palloc0(sizeof(bool) * items.count);
		return items;
	}
	deconstruct_array(array, ARR_ELEMTYPE(array), element->length, element->by_value,
					  element->align, &items.values, &items.isnull, &items.count);
	return items;
}

DatumItems
datum_attributes(const DatumType *type, Datum datum)
{
	HeapTupleHeader header = DatumGetHeapTupleHeader(datum);
	HeapTupleData tuple = {.t_len = HeapTupleHeaderGetDatumLength(header), .t_data = header};
	int count = type->tuple->natts;
	DatumItems items = {palloc(sizeof(Datum) * count), palloc(sizeof(bool) * count), count};

	heap_deform_tuple(&tuple, type->tuple, items.values, items.isnull);
	return items;
}

bool
datum_array_starts_at_one(const ArrayType *array)
{
	for (int i = 0; i < ARR_NDIM(array); i++)
	{
		if (ARR_LBOUND(array)[i] != 1)
			return false;
	}
	return true;
}

bool
datum_is_utf8(Span text)
{
	for (int done = 0; done < text.length; done++)
	{
		done += pg_encoding_verifymbstr(PG_UTF8, text.data + done, text.length - done);
		if (done < text.length && text.data[done] != '\0')
			return false;
	}
	return true;
}

static bool
is_ascii(Span text)
{
	char bits = 0;

	for (int i = 0; i < text.length; i++)
		bits = (char) (bits | text.data[i]);
	return !IS_HIGHBIT_SET(bits);
}

bool
datum_text_to_utf8(Span *text)
{
	static Oid conversion = InvalidOid;
	int encoding = GetDatabaseEncoding();
	Size room;
	unsigned char *utf8;

	if (encoding == PG_UTF8 || is_ascii(*text))
		return true;
	if (encoding == PG_SQL_ASCII)
		return datum_is_utf8(*text);

	if (!OidIsValid(conversion))
		conversion = FindDefaultConversionProc(encoding, PG_UTF8);
	room = Min((Size) text->length * MAX_CONVERSION_GROWTH + 1, MaxAllocSize);
	utf8 = palloc(room);
	if (!OidIsValid(conversion) ||
		pg_do_encoding_conversion_buf(conversion, encoding, PG_UTF8,
									  (unsigned char *) unconstify(char *, text->data),
									  text->length, utf8, (int) room, true) != text->length)
		return false;
	*text = span_of((char *) utf8);
	return true;
}
