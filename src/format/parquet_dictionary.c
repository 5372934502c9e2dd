/*
 * parquet_dictionary.c
 *		The distinct values of a column chunk, for as long as listing them pays.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"

#include "format/parquet_dictionary.h"
#include "format/parquet_rle.h"

#define FIRST_SLOT_BITS 6
#define SLOTS_PER_ENTRY 2

/* Values made to collide would otherwise cost time in the square of their number. */
#define MAX_PROBES 128

/* Numbers with so few repeats among so many are drawn from more than any dictionary holds. */
#define SAMPLE_ENTRIES 4096
#define SAMPLE_REPEATS 64

#define RESTING_CHUNKS 7
#define HASH_FACTOR UINT64CONST(0x9E3779B97F4A7C15)

void
parquet_dictionary_init(ParquetDictionary *dictionary, ParquetType type, int width, Size memory)
{
	/* The hash table and the offsets get up to half, and the entries the rest. */
	Size overhead = sizeof(uint32) * (SLOTS_PER_ENTRY + (width == 0));
	uint32 max_count = pg_prevpower2_32(Max(memory / 2 / overhead, 1 << FIRST_SLOT_BITS));
	Size max_size = width > 0 ? Min(memory / 2, (Size) width * max_count) : memory / 2;
	uint32 *block = palloc(overhead * max_count + max_size + PARQUET_PADDING);
	char *data = (char *) block + overhead * max_count;

	*dictionary = (ParquetDictionary){
		.entries = {type, width, data},
		.max_count = max_count,
		.max_size = max_size,
		.data = data,
		.slots = block,
		.offsets = block + (Size) SLOTS_PER_ENTRY * max_count,
	};
}

static inline uint64
mix(uint64 hash, uint64 word)
{
	hash = (hash ^ word) * HASH_FACTOR;
	return hash ^ hash >> 32;
}

/* The last word of a value, without the bytes that follow it. */
static inline uint64
last_word(const char *at, Size size)
{
	return parquet_load64(at) & PG_UINT64_MAX >> (64 - 8 * size);
}

static pg_attribute_always_inline uint32
first_slot(const char *value, Size size, int slot_bits)
{
	uint64 hash = 0;

	for (; size > sizeof(uint64); size -= sizeof(uint64), value += sizeof(uint64))
		hash = mix(hash, parquet_load64(value));
	return (uint32) (mix(hash, last_word(value, size)) * HASH_FACTOR >> (64 - slot_bits));
}

/* A byte array begins with its length, so a shorter entry differs before its end is passed. */
static pg_attribute_always_inline bool
same_value(const char *value, const char *entry, Size size)
{
	for (Size done = 0;; done += sizeof(uint64))
	{
		if (size - done <= sizeof(uint64))
			return last_word(value + done, size - done) == last_word(entry + done, size - done);
		if (parquet_load64(value + done) != parquet_load64(entry + done))
			return false;
	}
}

static inline const char *
entry_at(const ParquetDictionary *dictionary, uint32 index, int width)
{
	return dictionary->data + (width > 0 ? (Size) index * width : dictionary->offsets[index]);
}

static void
build_slots(ParquetDictionary *dictionary, int slot_bits)
{
	int width = dictionary->entries.width;
	uint32 mask = (1U << slot_bits) - 1;

	dictionary->slot_bits = slot_bits;
	memset(dictionary->slots, 0, sizeof(uint32) << slot_bits);
	for (uint32 i = 0; i < dictionary->count; i++)
	{
		const char *entry = entry_at(dictionary, i, width);
		uint32 slot = first_slot(entry, parquet_value_size(entry, width), slot_bits);

		while (dictionary->slots[slot] != 0)
			slot = (slot + 1) & mask;
		dictionary->slots[slot] = i + 1;
	}
}

/* `seen` values came before this one. */
static pg_noinline bool
add_entry(ParquetDictionary *dictionary, uint32 slot, const char *value, Size size, Size seen)
{
	ParquetValues *entries = &dictionary->entries;
	uint32 count = dictionary->count;
	uint32 nslots = 1U << dictionary->slot_bits;

	if (count == dictionary->max_count || entries->size + size > dictionary->max_size ||
		(entries->width > 0 && count == SAMPLE_ENTRIES && seen < SAMPLE_ENTRIES + SAMPLE_REPEATS))
	{
		if (seen < 2 * (Size) count)
			dictionary->resting = RESTING_CHUNKS + 1;
		return false;
	}
	if (entries->width == 0)
		dictionary->offsets[count] = (uint32) entries->size;
	memcpy(dictionary->data + entries->size, value, size);
	entries->size += size;
	dictionary->slots[slot] = ++dictionary->count;

	/* While it may grow, the table stays so empty that a lookup seldom takes a second probe. */
	if (count >= nslots / 8 && nslots < SLOTS_PER_ENTRY * dictionary->max_count)
		build_slots(dictionary,
					Min(dictionary->slot_bits + 2,
						pg_leftmost_one_pos32(SLOTS_PER_ENTRY * dictionary->max_count)));
	return true;
}

static pg_attribute_always_inline bool
look_up(ParquetDictionary *dictionary, const char *value, Size count, int width, uint32 *indexes)
{
	for (Size i = 0; i < count; i++)
	{
		Size size = parquet_value_size(value, width);
		uint32 slot = first_slot(value, size, dictionary->slot_bits);
		uint32 found;

		for (int probes = 0; (found = dictionary->slots[slot]) != 0; probes++)
		{
			if (likely(same_value(value, entry_at(dictionary, found - 1, width), size)))
				break;
			if (probes == MAX_PROBES)
				return false;
			slot = (slot + 1) & ((1U << dictionary->slot_bits) - 1);
		}
		if (unlikely(found == 0))
		{
			if (!add_entry(dictionary, slot, value, size, dictionary->seen + i))
				return false;
			found = dictionary->count;
		}
		indexes[i] = found - 1;
		value += size;
	}
	return true;
}

static bool
look_up_all(ParquetDictionary *dictionary, const ParquetValues *values, Size count, uint32 *indexes)
{
	switch (values->width)
	{
		case 0:
			return look_up(dictionary, values->data, count, 0, indexes);
		case 4:
			return look_up(dictionary, values->data, count, 4, indexes);
		case 8:
			return look_up(dictionary, values->data, count, 8, indexes);
		default:
			return look_up(dictionary, values->data, count, values->width, indexes);
	}
}

bool
parquet_dictionary_encode(ParquetDictionary *dictionary, const ParquetValues *values, Size count,
						  bool is_last_page, uint32 *indexes)
{
	uint32 old_count = dictionary->count;
	Size old_size = dictionary->entries.size;

	if (dictionary->closed || count == 0)
		return false;
	if (dictionary->slot_bits == 0)
		build_slots(dictionary, FIRST_SLOT_BITS);
	if (look_up_all(dictionary, values, count, indexes))
	{
		Size cost = dictionary->entries.size - old_size +
					count * parquet_bit_width(dictionary->count - 1) / 8;

		/* New entries may yet pay in later pages. */
		dictionary->seen += count;
		if (!is_last_page || cost < values->size - values->size / 8)
			return true;
	}
	dictionary->count = old_count;
	dictionary->entries.size = old_size;
	dictionary->closed = true;
	return false;
}

void
parquet_dictionary_reset(ParquetDictionary *dictionary)
{
	dictionary->count = 0;
	dictionary->entries.size = 0;
	dictionary->seen = 0;
	dictionary->slot_bits = 0;
	dictionary->resting = Max(dictionary->resting - 1, 0);
	dictionary->closed = dictionary->resting > 0;
}
