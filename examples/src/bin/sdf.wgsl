// Follows a ray through each pixel until it meets `field`, and lights that point by `field_gradient`.

@group(0) @binding(0) var<storage, read_write> pixels: array<u32>;

const EYE = vec3(0.0, 2.3, 3.7);
const SUN = vec3(-0.48, 0.8, 0.36);
const SKY = vec3(0.82, 0.87, 0.93);
const FAR = 14.0;

fn march(origin: vec3<f32>, direction: vec3<f32>) -> f32 {
    var t = 0.0;
    for (var turn = 0; turn < 160 && t < FAR; turn++) {
        let gap = field(origin + t * direction);
        if gap < 0.0005 {
            break;
        }
        t += gap;
    }
    return min(t, FAR);
}

// How much of the sun a point sees.
fn sunlight(origin: vec3<f32>) -> f32 {
    var light = 1.0;
    for (var t = 0.03; t < 3.0; t += 0.04) {
        light = min(light, 6.0 * field(origin + t * SUN) / t);
    }
    return smoothstep(0.0, 1.0, light);
}

fn shade(pixel: vec2<f32>) -> vec3<f32> {
    let forward = normalize(vec3(0.0, 0.45, 0.0) - EYE);
    let right = vec3(1.0, 0.0, 0.0);
    let screen = (pixel - 0.5 * vec2<f32>(SIZE)) / f32(SIZE.y);
    let direction = normalize(1.55 * forward + screen.x * right - screen.y * cross(right, forward));
    let t = march(EYE, direction);
    let point = EYE + t * direction;

    let normal = normalize(field_gradient(point));
    let paint = select(0.5 + 0.45 * normal.xzy, vec3(0.7), point.y < 0.002);
    let sun = sunlight(point + 0.01 * normal);
    let gloss = pow(max(dot(reflect(direction, normal), SUN), 0.0), 40.0);
    let colour = paint * paint * (0.3 + 0.12 * normal.y + sun * max(dot(normal, SUN), 0.0)) + 0.4 * sun * gloss;
    return mix(colour, SKY, smoothstep(4.5, FAR, t));
}

@compute @workgroup_size(8, 8)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if any(id.xy >= SIZE) {
        return;
    }
    var total = vec3(0.0);
    for (var sample = 0u; sample < 4u; sample++) {
        total += shade(vec2<f32>(id.xy) + 0.25 + 0.5 * vec2<f32>(vec2(sample & 1u, sample >> 1u)));
    }
    pixels[id.y * SIZE.x + id.x] = pack4x8unorm(vec4(sqrt(total / 4.0), 1.0));
}
